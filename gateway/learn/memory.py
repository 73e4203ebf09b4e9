"""What a gateway's head remembers of the cloud's answers, and which answer it forgets when it is full."""

from dataclasses import dataclass

import numpy as np

from gateway.model.ladder import Logits
from gateway.model.matrix import Floats, squared_distances

MOST_ANSWERS = 500
MOST_WEIGHT = 4.0  # so that a few new answers can still correct an old one


@dataclass(frozen=True)
class Memory:
    """A row for each remembered answer. It holds embeddings, and no pictures."""

    embeddings: Floats
    targets: Logits
    weights: Floats  # how many answers each row stands for

    def __len__(self) -> int:
        return len(self.weights)

    def __add__(self, other: "Memory") -> "Memory":
        if not len(self) or not len(other):
            return self if len(self) else other
        return Memory(
            np.concatenate([self.embeddings, other.embeddings]),
            np.concatenate([self.targets, other.targets]),
            np.concatenate([self.weights, other.weights]),
        )

    def thinned(self, most: int = MOST_ANSWERS) -> "Memory":
        """Merges the two most similar rows of the largest class, until no more than `most` are left.

        So repeats are forgotten first, whatever their age, and a rare class or a rare view is kept.
        """
        if len(self) <= most:
            return self
        labels, targets, weights = self.targets.argmax(axis=1), self.targets.copy(), self.weights.copy()
        distances = squared_distances(self.embeddings, self.embeddings)
        distances[(labels[:, None] != labels) | np.tri(len(self), dtype=bool)] = np.inf
        kept = np.ones(len(self), bool)
        for _ in range(len(self) - most):
            rows = np.flatnonzero(kept & (labels == np.bincount(labels[kept]).argmax()))
            if len(rows) == 1:  # more classes than rows: the oldest goes
                kept[kept.argmax()] = False
                continue
            older, newer = rows[list(divmod(int(distances[np.ix_(rows, rows)].argmin()), len(rows)))]
            pair = [older, newer]
            targets[newer] = np.average(targets[pair], axis=0, weights=weights[pair])
            weights[newer] = min(weights[pair].sum(), MOST_WEIGHT)
            kept[older] = False
        return Memory(self.embeddings[kept], targets[kept], weights[kept])


EMPTY = Memory(np.zeros((0, 0), np.float32), np.zeros((0, 0), np.float32), np.zeros(0, np.float32))
