"""Networks for sensor windows: on the waveform, on its spectrum, or on a few readings as they are."""

import itertools
import math
from collections.abc import Callable

import torch
from torch import nn
from torch.nn import functional

from gateway.inputs.sample import Tensor
from offramp.train.network import Network

FLOOR = 1e-6  # of a channel's variance over all of the data; keeps a flat window finite
LEAST_SPREAD = 0.1  # a feature that hardly moved in training is not magnified without limit
FRAME = 512  # readings in one Fourier transform
# Only the lowest frequencies, which hold a shaft's harmonics, are taken one by one. Higher up, a peak wanders with
# the machine's speed, and single frequencies are noise that a network learns by heart.
FINE_BINS, BANDS = 32, (8, 32)
STEM_PLACES = 64


class Standard(nn.Module):
    """Gives each channel of `seen` a mean of zero and a spread of one."""

    mean: torch.Tensor
    gain: torch.Tensor

    def __init__(self, seen: torch.Tensor, least_spread: float = 0) -> None:
        super().__init__()
        over = [0, *range(2, seen.ndim)]
        spread = seen.double().std(over, keepdim=True, correction=0).clamp(min=least_spread)
        self.register_buffer("mean", seen.double().mean(over, keepdim=True).float())
        self.register_buffer("gain", torch.where(spread > 1e-12, 1 / spread, 1).float())

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        return (batch - self.mean) * self.gain


def _apart(windows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Each channel's shape at unit size, and its levels: the mean, and the logarithm of the size.

    At rest, the shape is the body's sway, a hundredth the size of walking. It tells sitting from standing, and a
    network that is given raw readings never sees it.
    """
    mean = windows.mean(2, keepdim=True)
    centred = windows - mean
    size = ((centred * centred).mean(2, keepdim=True) + FLOOR).sqrt()
    return centred / size, torch.cat([mean, size.log()], 1)


def _convolution(inputs: int, outputs: int, stride: int, kernel: int = 5) -> nn.Module:
    return nn.Sequential(
        nn.Conv1d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm1d(outputs), nn.ReLU()
    )


class Stem(nn.Module):
    def __init__(self, seen: torch.Tensor, width: int) -> None:
        super().__init__()
        channels, length = seen.shape[1:]
        stride = min(max(length // STEM_PLACES, 1), 16)
        self.standard = Standard(seen)
        self.levels = nn.BatchNorm1d(2 * channels, affine=False)  # scales them as tilting has spread them
        self.shapes = _convolution(channels, width, stride, 2 * stride + 3)
        self.mix = nn.Conv1d(2 * channels, width, 1)

    def forward(self, windows: torch.Tensor) -> torch.Tensor:
        shapes, levels = _apart(self.standard(windows))
        features: torch.Tensor = self.shapes(shapes) + self.mix(self.levels(levels))
        return features


class Pooled(nn.Linear):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return super().forward(functional.dropout(input.mean(2), 0.2, self.training))


def waveform(classes: int, few: Tensor, width: int = 32) -> Network:
    widths = (width, 2 * width, 3 * width)
    segments = [nn.Sequential(Stem(torch.tensor(few), width), _convolution(width, width, 2))]
    for inputs, outputs in itertools.pairwise(widths):
        segments.append(nn.Sequential(_convolution(inputs, outputs, 2), _convolution(outputs, outputs, 1)))
    return Network(segments, [Pooled(outputs, classes) for outputs in widths])


class Spectrum(nn.Module):
    """Welch's power spectrum, in logarithms, with each channel's levels and kurtosis, which shows knocking."""

    waves: torch.Tensor

    def __init__(self, length: int) -> None:
        super().__init__()
        frame = min(length, FRAME)
        angles = 2 * math.pi / frame * torch.outer(torch.arange(1.0, frame // 2 + 1), torch.arange(frame)).double()
        # A convolution, because every ONNX Runtime provider has one, and few have a Fourier transform.
        waves = torch.cat([angles.cos(), angles.sin()]) * torch.hann_window(frame) / math.sqrt(frame)
        self.register_buffer("waves", waves.float()[:, None])
        self.length, self.hop, self.bins = length, frame // 2, frame // 2

    def forward(self, windows: torch.Tensor) -> torch.Tensor:
        shapes, levels = _apart(windows)
        with torch.autocast(windows.device.type, enabled=False):
            parts = functional.conv1d(shapes.reshape(-1, 1, self.length), self.waves, stride=self.hop)
        power = (parts * parts).mean(2).reshape(-1, int(windows.shape[1]), 2, self.bins).sum(2) + 1e-4
        squares = shapes * shapes
        bands = [functional.avg_pool1d(power, band, band // 2) for band in BANDS if band <= self.bins]
        found = [power[:, :, :FINE_BINS], *bands, (squares * squares).mean(2, keepdim=True) + 1]
        return torch.cat([torch.cat(found, 2).log().flatten(1), levels.flatten(1)], 1)


class Noise(nn.Module):
    def __init__(self, spread: float) -> None:
        super().__init__()
        self.spread = spread

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return features + self.spread * torch.randn_like(features) if self.training else features


def spectral(classes: int, few: Tensor, width: int = 64) -> Network:
    return _dense(classes, torch.tensor(few[:512]), Spectrum(few.shape[2]), width, noise=0.7)


def dense(classes: int, few: Tensor, width: int = 64) -> Network:
    return _dense(classes, torch.tensor(few), nn.Flatten(), width, noise=0)


def _dense(classes: int, seen: torch.Tensor, front: nn.Module, width: int, noise: float) -> Network:
    standard = Standard(seen)
    features = front(standard(seen))
    first = [standard, front, Standard(features, LEAST_SPREAD), Noise(noise)]
    first += [nn.Linear(features.shape[1], width), nn.ReLU()]
    second = [nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, 2 * width), nn.ReLU()]
    return Network(
        [nn.Sequential(*first), nn.Sequential(*second)], [nn.Linear(width, classes), nn.Linear(2 * width, classes)]
    )


NETWORKS: dict[str, Callable[[int, Tensor], Network]] = {
    "waveform": waveform,
    "waveform-large": lambda classes, few: waveform(classes, few, 64),
    "spectral": spectral,
    "spectral-large": lambda classes, few: spectral(classes, few, 256),
    "dense": dense,
    "dense-large": lambda classes, few: dense(classes, few, 256),
}
