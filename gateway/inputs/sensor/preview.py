"""A window of readings, drawn as an SVG picture."""

import numpy as np

from gateway.inputs.sample import Tensor

POINTS = 80
COLOURS = ("#3b82f6", "#f08c1a", "#14b8a6", "#a855f7", "#ec4899", "#84cc16")


def draw_channels(channels: Tensor) -> bytes:
    """Each of the first channels in a band of its own."""
    lines, band = [], 90 / min(len(channels), len(COLOURS))
    for at, (colour, values) in enumerate(zip(COLOURS, channels.astype(float), strict=False)):
        values = values[np.linspace(0, len(values) - 1, max(2, min(POINTS, len(values)))).astype(int)]
        offsets = (values - (values.min() + values.max()) / 2) / (np.ptp(values) or 1)
        heights = 5 + band * (at + 0.5 - 0.85 * offsets)
        points = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(np.linspace(0, 160, len(values)), heights, strict=True))
        lines.append(f'<polyline stroke="{colour}" points="{points}"/>')
    return f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 160 100" fill="none">{"".join(lines)}</svg>'.encode()
