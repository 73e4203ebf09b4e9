"""The test for an unfamiliar sample: one that is far from all the samples that a model was made from."""

import msgspec
import numpy as np

from gateway.model.ladder import Mask
from gateway.model.matrix import Floats, Matrix


class Familiar(msgspec.Struct, frozen=True):
    """Where the signatures of known samples lie. A signature is a row of numbers that a rung gives for a sample.

    The distance is the Mahalanobis distance, squared. Only the main axes of the covariance are stored.
    """

    centre: Matrix
    scale: Matrix  # a factor for each number of the signature
    axes: Matrix  # a column for each; moving along one adds less to the distance
    limit: float  # a sample at a greater distance is unfamiliar

    def distances(self, signatures: Floats) -> Floats:
        with np.errstate(over="ignore", invalid="ignore"):
            offsets = (signatures - self.centre.values) * self.scale.values
            distances: Floats = np.square(offsets).sum(axis=1) - np.square(offsets @ self.axes.values).sum(axis=1)
        return distances

    def rejects(self, signatures: Floats) -> Mask:
        """For each row, whether the sample is unfamiliar. A distance that overflows counts as too far."""
        return ~(self.distances(signatures) <= self.limit)


def summarised(outputs: Floats) -> Floats:
    """A signature from a batch of any output: for a feature map, each channel's mean and standard deviation."""
    if outputs.ndim == 2:
        return outputs.astype(np.float32, copy=False)
    channels = outputs.reshape(*outputs.shape[:2], -1).astype(np.float32, copy=False)
    return np.concatenate([channels.mean(axis=2), channels.std(axis=2)], axis=1)
