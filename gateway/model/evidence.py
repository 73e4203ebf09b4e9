"""Adds up the results for a device's flows, to say what type it is."""

from typing import NamedTuple

import numpy as np

from gateway.model.ladder import Probabilities, softmax
from gateway.mqtt.messages import UNKNOWN

# Older flows fade, over about 200, so that another device at the same address takes over its entry.
FADE = 0.995
LEAST_PROBABILITY = 1e-3  # no one flow may rule a type out
# Chosen by leaving types out of training: lower lets strangers pass for known types, and higher gains little.
SURE_FROM = 0.8
FITS_FROM = 0.8  # a flow fits a type that has this share of the top probability


def usual_address(known: str | None, latest: str | None) -> str | None:
    """A device's latest address, except that people know one by its IPv4 address."""
    return known if latest is None or (":" in latest and "." in (known or "")) else latest


class Identification(NamedTuple):
    """What type a device is."""

    label: str  # a type, or UNKNOWN
    best_guess: str
    confidence: float  # in the best guess


class Evidence:
    """The running sums of the probabilities of one device's flows."""

    __slots__ = ("flows", "sums")

    def __init__(self, classes: int) -> None:
        self.flows = 0
        self.sums = np.zeros((3, classes), np.float32)  # for each type: log-probability, agreement and peak

    def add(self, probabilities: Probabilities, keep_peak: bool = False) -> None:
        """With `keep_peak`, a type's surest flow does not fade for as long as later flows fit that type."""
        self.flows += 1
        logarithms, agreement, peak = self.sums
        fit = probabilities / probabilities.max()
        self.sums[:2] *= FADE
        np.multiply(peak, FADE, out=peak, where=fit < FITS_FROM if keep_peak else True)
        logarithms += np.log(probabilities + LEAST_PROBABILITY)
        agreement += fit
        np.maximum(peak, probabilities, out=peak)

    def identify(self, labels: tuple[str, ...]) -> Identification:
        """Multiplying the flows' probabilities soon favours one type, even for a device of no known type.

        So that type must also be at or near the top in most flows, and at least one flow must be sure of it.
        """
        logarithms, agreement, peak = self.sums
        best = int(logarithms.argmax())
        weight = (1 - FADE**self.flows) / (1 - FADE)
        confidence = round(float(softmax(logarithms)[best] * agreement[best] / weight * peak[best]), 4)
        return Identification(labels[best] if confidence >= SURE_FROM else UNKNOWN, labels[best], confidence)
