"""How a model's images were prepared when it was trained, as far as that is known."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, get_args

from gateway.inputs.image.spec import BAR_SHADE
from gateway.inputs.image.view import Fit, Interpolation

CROP_SHARE = 0.875  # 224 of 256 pixels, as most ImageNet models are evaluated


class Normalisation(NamedTuple):
    """The model is fed `(pixel / scale - mean) / std`, with one value for all channels or one for each."""

    scale: float
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)

    def reversed(self) -> "Normalisation":
        """The same for each colour, when the channels are in the opposite order."""
        return Normalisation(self.scale, self.mean[::-1], self.std[::-1])

    def __str__(self) -> str:
        mean, std = (",".join(f"{value:.6g}" for value in values) for values in (self.mean, self.std))
        if not any(self.mean) and set(self.std) == {1}:
            return f"pixels from 0 to {255 / self.scale:g}"
        return f"(pixel / {self.scale:g} - {mean}) / {std}"


RAW_PIXELS, ZERO_TO_ONE, MINUS_ONE_TO_ONE = Normalisation(1), Normalisation(255), Normalisation(255, (0.5,), (0.5,))
IMAGENET = Normalisation(255, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
CAFFE = Normalisation(1, (123.68, 116.779, 103.939))  # Keras's ResNet and VGG, which also take blue first
MNIST = Normalisation(255, (0.1307,), (0.3081,))


@dataclass(frozen=True, kw_only=True)
class Preparation:
    """What a model's files say. None: they do not say."""

    origin: str = ""  # for the user to check
    certain: bool = True  # whether those files are known to describe this model
    size: tuple[int, int] | None = None  # width, height
    fit: Fit | None = None
    crop_share: float = 1.0
    interpolation: Interpolation = "bicubic"
    bar_colour: tuple[int, int, int] = (BAR_SHADE,) * 3
    normalisation: Normalisation | None = None
    bgr: bool = False
    labels: tuple[str, ...] | None = None


def timm_preparation(config: Mapping[str, Any]) -> Preparation:
    """From a `pretrained_cfg`, as `timm.data.transforms_factory.transforms_imagenet_eval` reads it."""
    fits: dict[str, Fit] = {"squash": "squash", "border": "letterbox"}
    fit, interpolation = fits.get(config.get("crop_mode", ""), "crop"), config.get("interpolation", "")
    red, green, blue = (round(255 * value) for value in (3 * tuple(config["mean"]))[:3])
    return Preparation(
        origin="timm's settings",
        size=(config["input_size"][2], config["input_size"][1]),
        fit=fit,
        crop_share=1.0 if fit == "letterbox" else min(config.get("crop_pct") or CROP_SHARE, 1.0),
        interpolation=interpolation if interpolation in get_args(Interpolation) else "bicubic",
        bar_colour=(red, green, blue) if fit == "letterbox" else (BAR_SHADE,) * 3,
        normalisation=Normalisation(255, tuple(config["mean"]), tuple(config["std"])),
    )
