"""Frozen torch networks become graphs that give embeddings. It is slow to import, and needed only once for each."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image

from gateway.inputs.sample import Tensor
from gateway.model.matrix import unit_rows
from offramp.export.graph import run_graph
from offramp.export.torch_rung import export_rung
from offramp.teach.int8 import in_int8

TRANSFORMER_OPSET = 20  # the first with a GELU operator
LEAST_INT8_SIMILARITY = 0.97  # to the float embedding; SigLIP 2 has 0.99


class _FromPixels(torch.nn.Module):
    """A network that takes a bundle's input: uint8, with the channels last."""

    def __init__(self, network: Any, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.network = network
        self.mean, self.std = (255 * torch.tensor(values).view(1, 3, 1, 1) for values in (mean, std))

    def normalised(self, pixels: torch.Tensor) -> torch.Tensor:
        return (pixels.permute(0, 3, 1, 2).float() - self.mean) / self.std


class _Backbone(_FromPixels):
    def forward(self, pixels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The maximum keeps a small subject, which the mean would lose.

        The signature comes from the earlier stages. They tell one camera's pictures from another's far better.
        """
        *earlier, last = self.network(self.normalised(pixels))
        embedding = torch.nn.functional.adaptive_max_pool2d(last, 1).flatten(1).relu().sqrt()
        means = [torch.nn.functional.adaptive_avg_pool2d(stage, 1).flatten(1) for stage in earlier]
        return embedding, torch.cat(means, dim=1)


class _ImageTower(_FromPixels):
    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        embedding: torch.Tensor = self.network(pixel_values=self.normalised(pixels)).pooler_output
        return embedding


def export_backbone(network: Any, size: int) -> bytes:
    """`network` is a timm model that gives its stages' feature maps."""
    module = _Backbone(network, network.pretrained_cfg["mean"], network.pretrained_cfg["std"])
    return export_rung(module, _test_pictures(size), ("embedding", "signature"))


def export_image_tower(network: Any, size: int, mean: Sequence[float], std: Sequence[float]) -> bytes:
    """In int8, unless that changes the embeddings too much."""
    pictures = _test_pictures(size)
    graph = export_rung(_ImageTower(network, mean, std), pictures, ("embedding",), TRANSFORMER_OPSET)
    smaller = in_int8(graph, pictures)
    wanted, got = (unit_rows(run_graph(each, pictures)[0]) for each in (graph, smaller))
    return smaller if (wanted * got).sum(axis=1).min() >= LEAST_INT8_SIMILARITY else graph


def _test_pictures(size: int) -> Tensor:
    """Smooth patches of colour, which are more like photographs than noise is."""
    patches = np.random.default_rng(0).integers(0, 256, (2, 6, 6, 3), np.uint8)
    return np.stack([np.asarray(Image.fromarray(patch).resize((size, size))) for patch in patches])
