"""A small picture of a sample: of a frame, only the pipeline's region."""

import numpy as np

from gateway.inputs.image.encoding import encode
from gateway.inputs.image.frame import Frame
from gateway.inputs.image.spec import ImageInput
from gateway.inputs.image.view import resized
from gateway.inputs.kinds import Input
from gateway.inputs.sample import Tensor

SIDE = 160
QUALITY = 92
POINTS = 80
COLOURS = ("#3b82f6", "#f08c1a", "#14b8a6", "#a855f7", "#ec4899", "#84cc16")


def thumbnail(spec: Input, data: bytes) -> tuple[bytes, str]:
    """The picture and its media type. Slow, and raises `BadSample`."""
    if not isinstance(spec, ImageInput):
        return _traces(np.atleast_2d(spec.decode(data))), "image/svg+xml"
    frame = Frame(data, spec.region)
    left, top, right, bottom = frame.box
    scale = frame.scale(max(right - left, bottom - top) / SIDE)
    image = frame.pixels("RGB", scale, scale.inside)
    share = min(1, SIDE / max(image.size))
    size = (max(1, round(image.width * share)), max(1, round(image.height * share)))
    return encode(resized(image, size), "jpeg", QUALITY), "image/jpeg"


def _traces(channels: Tensor) -> bytes:
    """Each of the first channels in a band of its own."""
    lines, band = [], 90 / min(len(channels), len(COLOURS))
    for at, (colour, values) in enumerate(zip(COLOURS, channels.astype(float), strict=False)):
        values = values[np.linspace(0, len(values) - 1, max(2, min(POINTS, len(values)))).astype(int)]
        offsets = (values - (values.min() + values.max()) / 2) / (np.ptp(values) or 1)
        heights = 5 + band * (at + 0.5 - 0.85 * offsets)
        points = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(np.linspace(0, 160, len(values)), heights, strict=True))
        lines.append(f'<polyline stroke="{colour}" points="{points}"/>')
    return f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 160 100" fill="none">{"".join(lines)}</svg>'.encode()
