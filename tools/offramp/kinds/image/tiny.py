"""The built-in networks for tiny images, such as thermal arrays and 28-pixel thumbnails."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from gateway.inputs.sample import Tensor
from offramp.train.network import Network


class Scaled(nn.Module):
    """uint8 [batch, height, width, channels] to floats, channels first, around zero."""

    def __init__(self, mean: Sequence[float], deviation: Sequence[float]) -> None:
        super().__init__()
        self.mean = nn.Buffer(torch.tensor(mean).view(-1, 1, 1))
        self.deviation = nn.Buffer(torch.tensor(deviation).view(-1, 1, 1))

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return (pixels.permute(0, 3, 1, 2).float() - self.mean) / self.deviation


class _Planes(nn.Module):
    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return pixels.permute(0, 3, 1, 2).float()


def convolution_block(inputs: int, outputs: int, stride: int = 1, pool: bool = False) -> nn.Sequential:
    # Pooling before the norm leaves it a quarter of the work.
    pooling = [nn.MaxPool2d(2, ceil_mode=True)] if pool else []
    convolution = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
    convolution.weight.data = convolution.weight.data.contiguous(memory_format=torch.channels_last)
    return nn.Sequential(convolution, *pooling, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def flat_heads(segments: list[nn.Module], classes: int, sample: Tensor) -> list[nn.Module]:
    """In a tiny image, where a feature is says as much as what it is; and one product is the cheapest head there is."""
    features, heads = torch.from_numpy(np.array(sample[:2])), list[nn.Module]()
    for segment in segments:
        features = segment.eval()(features)
        linear = nn.Linear(features[0].numel(), classes)
        nn.init.zeros_(linear.weight)
        heads.append(nn.Sequential(nn.Flatten(), linear))
    return heads


def tiny(classes: int, sample: Tensor) -> Network:
    """At this size each node of a graph costs about as much as its arithmetic, so the first rung has very few."""
    # With no padding, the norm takes out the pixels' offset and scale, and is itself folded into the convolution.
    stem = [_Planes(), nn.Conv2d(sample.shape[-1], 16, 4, stride=2, bias=False), nn.BatchNorm2d(16), nn.ReLU()]
    segments: list[nn.Module] = [
        nn.Sequential(*stem, convolution_block(16, 32, stride=2)),
        convolution_block(32, 32),
        nn.Sequential(convolution_block(32, 48), convolution_block(48, 48)),
    ]
    return Network(segments, flat_heads(segments, classes, sample))


def tiny_large(classes: int, sample: Tensor) -> Network:
    """A worker's model for the same images."""
    body = nn.Sequential(
        Scaled([float(sample.mean())], [float(sample.std()) + 1]),
        convolution_block(sample.shape[-1], 32),
        convolution_block(32, 64, pool=True),
        convolution_block(64, 64),
        convolution_block(64, 128, pool=True),
        convolution_block(128, 128),
        convolution_block(128, 192, pool=True),
        convolution_block(192, 192),
    )
    return Network([body], [nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(192, classes))])
