"""A pretrained timm CNN, cut into segments and given exits."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from gateway.errors import UsageError
from gateway.inputs.sample import Tensor
from offramp.kinds.image.tiny import Scaled
from offramp.train.network import Network

# An exit follows the last layer at each of these strides. Earlier features are too plain to be worth a head.
EXIT_STRIDES = (8, 16)
# Layers up to this stride find edges and textures, which carry over as they are, and are the dearest to train.
FROZEN_STRIDE = 4
HEAD_CHANNELS = 96


class _Frozen(nn.Sequential):
    def train(self, mode: bool = True) -> "_Frozen":
        return super().train(False).requires_grad_(False)


class _MeanAndPeak(nn.Module):
    """The peak keeps a small thing in a large frame from being averaged away."""

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        pools = (nn.functional.adaptive_avg_pool2d, nn.functional.adaptive_max_pool2d)
        return torch.cat([pool(features, 1).flatten(1) for pool in pools], 1)


def with_exits(model: Any, exits: bool, classes: int, sample: Tensor) -> Network:
    """`model` is timm's, and is taken apart."""
    config = model.pretrained_cfg
    scaled = Scaled([255 * mean for mean in config["mean"]], [255 * deviation for deviation in config["std"]])
    model.eval().reset_classifier(0)
    with torch.no_grad():
        pixels = scaled(torch.from_numpy(sample[:2]))
        try:
            pooled = model(pixels)
        except (AssertionError, RuntimeError) as error:
            raise UsageError(f"--size: {config['architecture']} does not take this size ({error})") from error
        layers, shapes = _chain(model, pixels)
    if exits and not layers:
        raise UsageError(f"--network: {config['architecture']} is not a plain chain of layers; it needs --no-exits")

    def through(stride: int) -> int:
        return sum(shape[-1] >= pixels.shape[-1] / stride / 1.4 for shape in shapes)

    frozen = through(FROZEN_STRIDE)
    cuts = sorted({through(stride) for stride in EXIT_STRIDES if exits and through(stride) > frozen})
    segments = [nn.Sequential(*layers[start:end]) for start, end in zip([frozen, *cuts], [*cuts, None], strict=True)]
    segments[0].insert(0, _Frozen(scaled, *layers[:frozen]))
    segments[-1].append(model)
    heads = [*(_exit_head(shapes[cut - 1][1], classes) for cut in cuts), _classifier(pooled.shape[1], classes)]
    return Network(segments, heads).to(memory_format=torch.channels_last)


def _chain(model: Any, pixels: torch.Tensor) -> tuple[list[nn.Module], list[torch.Size]]:
    """Takes out the layers that make `model`'s feature map, if they simply run in a row, and leaves it its pooling."""
    called: list[str] = []
    children = dict(model.named_children())
    hooks = [child.register_forward_hook(lambda *_, name=name: called.append(name)) for name, child in children.items()]
    wanted = model.forward_features(pixels)
    for hook in hooks:
        hook.remove()
    layers, shapes = [layer for name in called for layer in _opened(children[name])], []
    try:
        for layer in layers:
            pixels = layer(pixels)
            shapes.append(pixels.shape)
    except (AttributeError, RuntimeError, TypeError, ValueError):
        return [], []
    if not all(len(shape) == 4 and shape[2] == shape[3] for shape in shapes) or not torch.equal(pixels, wanted):
        return [], []
    for name in called:
        setattr(model, name, nn.Identity())
    return layers, shapes


def _opened(module: nn.Module) -> Iterator[nn.Module]:
    if type(module).forward is nn.Sequential.forward:
        for child in module.children():
            yield from _opened(child)
    else:
        yield module


def _exit_head(channels: int, classes: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(channels, HEAD_CHANNELS, 3, stride=2, padding=1, bias=False),
        nn.BatchNorm2d(HEAD_CHANNELS),
        nn.ReLU(inplace=True),
        _MeanAndPeak(),
        _classifier(2 * HEAD_CHANNELS, classes),
    )


def _classifier(features: int, classes: int) -> nn.Module:
    # It starts at zero, so the first steps send no noise into the pretrained layers.
    linear = nn.Linear(features, classes)
    nn.init.zeros_(linear.weight)
    return nn.Sequential(nn.BatchNorm1d(features, affine=False), nn.Dropout(0.2), linear)
