from collections.abc import Mapping, Sequence

from gateway.errors import UsageError
from gateway.fleet.layers import Layers
from gateway.fleet.push import MAX_PUSH_BYTES, Push, PushId, Verifier, unverified_push, verified_push
from gateway.fleet.report import PushOutcome


class PushInbox:
    """Sorts the pushes that arrive into those to apply, those already dealt with, and those to refuse."""

    def __init__(self, layers: Layers, keys: Sequence[Verifier]) -> None:
        self._layers, self._keys = layers, keys
        self.pending: dict[str, Push] = dict(layers.set_aside)
        self.conflicting: dict[str, PushOutcome] = {}  # pending, but invalid together with the other layers
        self._rejected: dict[str, PushOutcome] = {}  # the last payload for a target, if it never became pending
        self._payloads: dict[str, bytes] = {}
        self._last_live: Push | None = None  # the last that came as it was pushed, and not as a retained message

    @property
    def refused(self) -> dict[str, PushOutcome]:
        layers, newest = self._layers, self._layers.record.newest
        failed = {target: each for target, each in newest.items() if each.problem and target not in self.pending}
        if layers.canary in failed and failed[layers.canary].version < layers.version:
            del failed[layers.canary]  # a later push has worked, and need not have had a canary
        outcomes = failed | self.conflicting | self._rejected
        return {target: each for target, each in outcomes.items() if target in (*layers.targets, layers.canary)}

    def receive(self, target: str, payload: bytes, retained: bool = True) -> bool:
        """Whether what is pending has changed."""
        self._payloads[target] = payload[: MAX_PUSH_BYTES + 1]
        self._rejected.pop(target, None)
        if not payload:  # a retained push was cleared
            return target in self.pending and self.settle(self.pending[target])
        try:
            push = verified_push(payload, self._keys, self._layers.at_start.root, target)
            if not self._is_new(push):
                return False
        except UsageError as error:
            stamp = unverified_push(payload) or PushId()
            self._rejected[target] = PushOutcome(stamp.version, stamp.id, str(error))
            return False
        self.pending[target] = push
        self.conflicting.pop(target, None)
        if not retained:
            self._last_live = push
        return True

    def is_fresh(self, pushes: Mapping[str, Push]) -> bool:
        """Whether an operator has just sent one of these, and no other push is waiting."""
        return self._last_live in pushes.values() and pushes.keys() >= self.pending.keys()

    def trust(self, keys: Sequence[Verifier]) -> None:
        """Use these keys, and check again each push that is not in force yet."""
        self._keys = keys
        for target, payload in list(self._payloads.items()):
            if target in self.pending:
                self.settle(self.pending[target])
            self.receive(target, payload)

    def settle(self, push: Push) -> bool:
        """Takes it off the pending list. False if a newer one has taken its place already."""
        if self.pending.get(push.target) is not push:
            return False
        del self.pending[push.target]
        self.conflicting.pop(push.target, None)
        return True

    def _is_new(self, push: Push) -> bool:
        record = self._layers.record
        pending, newest = self.pending.get(push.target), record.newest.get(push.target)
        if push in (pending, record.layers.get(push.target)):
            return False
        if newest and newest.id == push.id:
            return newest.problem is None and pending is None  # applied once, and since set aside
        highest = max((each.version for each in (pending, newest) if each), default=0)
        if push.version <= highest:
            raise UsageError(f"it is an old version: this gateway has had version {highest}")
        return True
