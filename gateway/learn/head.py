"""The head of a taught bundle learns from the cloud's answers. It is a Gaussian process over a frozen embedding."""

from collections import deque
from collections.abc import Sequence

import msgspec
import numpy as np
from msgspec.structs import replace

from gateway.learn.memory import EMPTY, Memory
from gateway.learn.observation import Observation
from gateway.learn.risk import Risk, losses, signs_of
from gateway.model.head import Head, as_targets, certain_targets, gain_for
from gateway.model.ladder import Logits, Rule, softmax
from gateway.model.matrix import Floats, Matrix, matrix, squared_distances
from gateway.model.runner import Answer

ANSWER_RIDGE = 0.15  # the noise allowed for in a cloud answer; more than in an example, since the cloud can be wrong
FEWEST_ANSWERS = 8  # with fewer, and no examples, the head knows too little to judge what is near
# Two embeddings are near within this multiple of the usual squared distance between known neighbours. That follows the
# scene: crops of passing cars differ far more than a still view does with and without a small animal in it.
NEAR_TIMES_GAP = 1.6
NEAR_AT_LEAST, NEAR_AT_MOST = 0.002, 0.18  # between embeddings of length 1
FEWEST_NEAR = 2  # answers; so one wrong answer is never repeated without asking again
MOST_RECORDS = 500
RECENT_SAMPLES = 500


class SavedHead(msgspec.Struct, frozen=True):
    """All that a head has learnt, for the state folder."""

    cloud_hash: str  # the cloud model whose answers these are
    embeddings: Matrix
    targets: Matrix
    weights: Matrix
    track_record: Matrix


class FittedHead:
    """One fit of the head. It never changes, so lanes can use it while the next is being fitted."""

    def __init__(self, head: Head, memory: Memory, risk: Risk) -> None:
        self.answers, self.risk, self._classes = len(memory), risk, head.classes
        known, noise = memory, ANSWER_RIDGE / memory.weights
        if examples := head.examples:
            self._gain, count = np.float32(examples.gains[0]), len(examples.labels)
            targets, weights = certain_targets(examples.labels, head.classes), np.full(count, FEWEST_NEAR, np.float32)
            known += Memory(examples.embeddings.values / self._gain, targets, weights)
            noise = np.append(noise, np.full(count, examples.ridge))
        elif memory:
            self._gain = np.float32(gain_for(memory.embeddings))
        self._known, self._labels = known, known.targets.argmax(axis=1) if known else np.zeros(0, int)
        self.known_classes = len(np.unique(self._labels))
        self._has_examples = examples is not None
        if known:
            self._points = self._gain * known.embeddings
            distances = squared_distances(self._points, self._points)
            gap = np.median(np.where(np.eye(len(known)), np.inf, distances).min(axis=1))
            self._near = np.clip(NEAR_TIMES_GAP * gap, NEAR_AT_LEAST * self._gain**2, NEAR_AT_MOST * self._gain**2)
            kernel = np.exp(-distances)
            self._inverse = np.linalg.inv(kernel + np.diag(noise.astype(np.float64))).astype(np.float32)
            self._coefficients = self._inverse @ known.targets

    @property
    def is_ready(self) -> bool:
        return self._has_examples or self.answers >= FEWEST_ANSWERS

    def predict(self, embeddings: Floats) -> tuple[Logits, Floats, Floats]:
        """The logits, the signs that the risk depends on, and the distances to all that is known."""
        distances = squared_distances(self._gain * embeddings, self._points)
        kernel = np.exp(-distances)
        logits = kernel @ self._coefficients
        return logits, signs_of(logits, 1 - ((kernel @ self._inverse) * kernel).sum(axis=1)), distances

    def review(self, answer: Answer, rule: Rule) -> Answer:
        """The answer with all that has been learnt. What is near a learnt answer is no longer unfamiliar."""
        assert answer.embedding is not None
        if not self.is_ready:
            return answer
        (logits,), (signs,), (distances,) = self.predict(answer.embedding[None])
        probabilities, near = softmax(logits), distances < self._near
        unfamiliar = answer.unfamiliar and not near[: self.answers].any()
        supported = bool(self._known.weights[near & (self._labels == logits.argmax())].sum() >= FEWEST_NEAR)
        if rule.tolerance is None:
            sure = bool(rule.leaves(probabilities, 0))
        else:
            sure = bool(self.risk.of(signs) < self.risk.limit(rule.tolerance) and not rule.holds_back(probabilities))
        sure = sure and not unfamiliar and (supported or not answer.unfamiliar)
        return replace(answer, probabilities=probabilities, sure=sure, unfamiliar=unfamiliar, signs=signs)


class HeadLearner:
    """The learner of a taught bundle. It keeps the cloud's answers, and fits the head to them and its examples."""

    def __init__(self, head: Head, saved: SavedHead | None = None) -> None:
        self._head = head
        self._start(saved.cloud_hash if saved else "", saved)

    def _start(self, cloud_hash: str, saved: SavedHead | None = None) -> None:
        self._cloud_hash, self._memory = cloud_hash, EMPTY
        self._track_record = np.zeros((0, 3), np.float32)
        if saved:
            self._memory = Memory(saved.embeddings.values, saved.targets.values, saved.weights.values)
            self._track_record = saved.track_record.values
        elif self._head.track_record:
            self._track_record = self._head.track_record.values
        self._recent_signs: deque[Floats] = deque(self._track_record[:, :2], RECENT_SAMPLES)
        self._fit()

    def observe(self, observations: Sequence[Observation]) -> None:
        """Slow if the cloud answered any of them. Answers from another cloud model end all that was learnt before."""
        answered = [each for each in observations if each.cloud is not None]
        if answered and answered[-1].cloud_hash != self._cloud_hash:
            self._start(answered[-1].cloud_hash)
        self._recent_signs.extend(each.signs for each in observations if each.signs is not None)
        if answered := [each for each in answered if each.cloud_hash == self._cloud_hash]:
            self._learn(np.array([each.embedding for each in answered]), np.array([each.cloud for each in answered]))

    def status(self) -> dict[str, object]:
        head = self.learnt
        return {"adopted": head.is_ready, "classes": head.known_classes, "answers": head.answers}

    def _learn(self, rows: Floats, cloud: Floats) -> None:
        if self.learnt.is_ready:
            logits, signs, _ = self.learnt.predict(rows)
            records = np.column_stack([signs, losses(logits.argmax(axis=1), cloud)])
            self._track_record = np.concatenate([self._track_record, records])[-MOST_RECORDS:]
        self._memory = (self._memory + Memory(rows, as_targets(cloud), np.ones(len(rows), np.float32))).thinned()
        self._fit()

    def saved(self) -> SavedHead:
        memory = self._memory
        arrays = memory.embeddings, memory.targets, memory.weights, self._track_record
        return SavedHead(self._cloud_hash, *map(matrix, arrays))

    def _fit(self) -> None:
        recent = np.array(self._recent_signs, np.float32).reshape(-1, 2)
        self.learnt = FittedHead(self._head, self._memory, Risk(self._track_record, recent))
