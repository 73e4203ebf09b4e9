"""What many flows of one device add up to."""

from typing import NamedTuple

import numpy as np

from gateway.model.ladder import Probabilities, softmax

UNKNOWN = "unknown"

# Older flows fade over about this many, so that another device at the same address takes over its entry.
MEMORY_FLOWS = 200
# No one flow may rule a type out.
LEAST_PROBABILITY = 1e-3
SURE_FROM = 0.5


class Verdict(NamedTuple):
    label: str  # a type, or UNKNOWN
    best_guess: str
    confidence: float  # in the best guess


class Evidence:
    __slots__ = ("flows", "sums")

    def __init__(self, classes: int) -> None:
        self.flows = 0
        self.sums = np.zeros((2, classes), np.float32)  # of the flows' probabilities, and of their logarithms

    def add(self, probabilities: Probabilities) -> None:
        self.flows += 1
        self.sums *= 1 - 1 / MEMORY_FLOWS
        self.sums[0] += probabilities
        self.sums[1] += np.log(probabilities + LEAST_PROBABILITY)

    def verdict(self, labels: tuple[str, ...]) -> Verdict:
        weight = self.sums[0].sum()
        chances = softmax(self.sums[1])
        best = int(chances.argmax())
        confidence = round(float(self.sums[0, best] / weight), 4)
        return Verdict(labels[best] if confidence >= SURE_FROM else UNKNOWN, labels[best], confidence)
