"""What the user asks of the normal plan."""

from dataclasses import dataclass

from gateway.settings.pipeline import Measure


@dataclass(frozen=True)
class Goal:
    tolerance: float = 0.005  # the loss of accuracy against the top rung, as a fraction
    guarantee: float | None = None  # the probability with which the tolerance must hold; None: on average
    offload_share: float | None = None  # in place of the tolerance
    measure: Measure = "margin"
    copies: bool = True  # whether to try a cloud rung on a small copy
    int8: bool = True  # whether to try the local rungs in int8
