"""Arrays of numbers that can be stored in a bundle or in the state folder."""

from functools import cached_property
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]


class Matrix(msgspec.Struct, frozen=True, dict=True, array_like=True):
    """A float32 array in a form that msgspec can write."""

    shape: tuple[int, ...]
    data: bytes  # little-endian

    def __post_init__(self) -> None:
        if not np.isfinite(self.values).all():
            raise ValueError("an array holds numbers that are not finite")

    @cached_property
    def values(self) -> Floats:
        return np.frombuffer(self.data, "<f4").reshape(self.shape)


def matrix(values: NDArray[Any]) -> Matrix:
    return Matrix(values.shape, values.astype("<f4").tobytes())


def unit_rows(rows: Floats) -> Floats:
    """Each row, scaled to a length of 1."""
    scaled: Floats = rows / np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), np.float32(1e-12))
    return scaled


def squared_distances(rows: Floats, others: Floats) -> Floats:
    """From each of `rows` to each of `others`."""
    lengths = np.einsum("ij,ij->i", rows, rows)[:, None] + np.einsum("ij,ij->i", others, others)
    distances: Floats = np.maximum(lengths - 2 * (rows @ others.T), 0)
    return distances
