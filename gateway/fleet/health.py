from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from gateway.model.decision import Listener, Refused
from gateway.observe.counts import Tally

FEWEST_ERRORS = 5  # fewer may be chance
ERROR_JUMP = 0.25  # as a share of a pipeline's samples
CLOUD_FAULTS = ("other_labels", "worker_failed", "uplink_refused")  # the `reason`s that a wrong setting can cause


class ErrorMonitor(Listener):
    """Tells whether errors have jumped since a change of settings or model.

    Broken input is the sender's fault, and is not counted. But if a change of input brings nothing else, it is.
    """

    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        self._marks: dict[str, tuple[int, int]] = {}
        self._last_errors: dict[str, str] = {}
        self._broken: Counter[str] = Counter()
        self._untried: dict[str, tuple[int, int]] = {}  # pipelines with new input: their samples and broken ones then

    def on_refusal(self, refused: Refused) -> None:
        if refused.broken_input:
            self._broken[refused.pipeline] += 1
        if not refused.broken_input or self._only_broken(refused.pipeline):
            self._last_errors[refused.pipeline] = refused.error.error

    def begin(self, pipelines: Iterable[str], new_input: Collection[str] = ()) -> dict[str, float]:
        """Count these from now on. Returns each one's share of errors since it was last swapped."""
        shares = {}
        for name in pipelines:
            self._untried.pop(name, None)
            errors, samples = self._since_mark(name)
            shares[name], self._marks[name] = errors / max(samples, 1), self._totals(name)
            self._last_errors.pop(name, None)
        self._untried |= {name: (self._tally.of(name).samples, self._broken[name]) for name in new_input}
        return shares

    def jump(self, usual: Mapping[str, float]) -> str | None:
        for name, (errors, samples) in self.suspects(usual).items():
            if errors >= FEWEST_ERRORS:
                cause = self._last_errors.get(name, "the cloud cannot answer for this model")
                return f"errors jumped in {name} to {errors} of {samples} samples, from {usual[name]:.0%} ({cause})"
        return None

    def suspects(self, usual: Mapping[str, float]) -> dict[str, tuple[int, int]]:
        """The errors and samples of each pipeline whose share of errors has risen, on however few samples."""
        counts = {name: self._since_mark(name) for name in usual}
        return {name: each for name, each in counts.items() if each[0] > (usual[name] + ERROR_JUMP) * each[1]}

    def _since_mark(self, name: str) -> tuple[int, int]:
        (errors, samples), (errors_then, samples_then) = self._totals(name), self._marks.get(name, (0, 0))
        broken = self._only_broken(name)
        return errors - errors_then + broken, samples - samples_then + broken

    def _only_broken(self, name: str) -> int:
        """The broken messages since a change of input, unless a sample has been read since then."""
        samples_then, broken_then = self._untried.get(name, (None, 0))
        return self._broken[name] - broken_then if self._tally.of(name).samples == samples_then else 0

    def _totals(self, name: str) -> tuple[int, int]:
        counts = self._tally.of(name)
        errors = counts.errors - self._broken[name]
        return errors + sum(counts.reasons[reason] for reason in CLOUD_FAULTS), errors + counts.samples
