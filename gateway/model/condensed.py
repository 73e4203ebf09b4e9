"""Scores as they cross the uplink or rest in the outbox: the likeliest classes, and one value for all the rest."""

import msgspec
import numpy as np

from gateway.model.ladder import Logits

KEPT_CLASSES = 32  # 200 bytes, against 4 kB for all of ImageNet's classes
_IN_ORDER = np.arange(KEPT_CLASSES, dtype="<u4").tobytes()


class Condensed(msgspec.Struct, frozen=True, array_like=True):
    classes: bytes  # uint32, little-endian
    logits: bytes  # float32, little-endian
    rest: float  # the logit that gives the other classes the same total probability

    def expand(self, class_count: int) -> Logits:
        """Raises `ValueError` if these are not scores for that many classes."""
        if self.classes == _IN_ORDER[: 4 * class_count] and len(self.logits) == len(self.classes) == 4 * class_count:
            logits = np.frombuffer(self.logits, "<f4").astype(np.float32)
        else:
            logits = self._with_the_rest(class_count)
        if np.count_nonzero(np.isfinite(logits)) < class_count:
            raise ValueError("the scores are not finite")
        return logits

    def _with_the_rest(self, class_count: int) -> Logits:
        classes, kept = np.frombuffer(self.classes, "<u4"), np.frombuffer(self.logits, "<f4")
        if len(classes) != len(kept) or not len(kept) or classes.max() >= class_count:
            raise ValueError(f"the scores are not those of {class_count} classes")
        with np.errstate(over="ignore"):
            logits = np.full(class_count, self.rest).astype(np.float32)
        logits[classes] = kept
        return logits

    def pack(self) -> bytes:
        return msgspec.msgpack.encode(self)


def unpack(packed: bytes, class_count: int) -> Logits:
    """Raises `ValueError` if these are not scores for that many classes."""
    try:
        return msgspec.msgpack.decode(packed, type=Condensed).expand(class_count)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError("the scores cannot be read") from error


def condense(logits: Logits) -> Condensed:
    if len(logits) <= KEPT_CLASSES:
        return Condensed(_IN_ORDER[: 4 * len(logits)], logits.astype("<f4").tobytes(), 0.0)
    order = np.argsort(logits)
    kept, others = order[-KEPT_CLASSES:], logits[order[:-KEPT_CLASSES]]
    rest = float(others[-1] + np.log(np.exp(others - others[-1]).mean()))
    return Condensed(kept.astype("<u4").tobytes(), logits[kept].astype("<f4").tobytes(), rest)


def as_replied(logits: Logits) -> Logits:
    """Rows of a cloud model's logits as a gateway would receive them, for calibration and evaluation."""
    return np.stack([condense(row).expand(len(row)) for row in logits])
