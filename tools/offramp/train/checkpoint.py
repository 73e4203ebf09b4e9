"""Keeps a run's state beside its output, so that the same command carries on after an interrupt or a crash."""

import pickle
import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from gateway.errors import OfframpError
from gateway.process.state import replacing
from offramp.calibration.progress import note

SAVE_EVERY_S = 30  # the most that a crash costs


class Checkpoint:
    def __init__(self, output: Path, run: str) -> None:
        """`run` stands for the data and the options: another run's state is never taken up."""
        self._path, self._run = output.with_name(f"{output.name}.checkpoint"), run
        self._saved_s, self._interrupted = time.monotonic(), False

    def restore(self, parts: Sequence[Any]) -> int:
        """Load the network and the optimizers, and give the number of steps already done."""
        if not self._path.exists():
            return 0
        try:
            state = torch.load(self._path, map_location="cpu", weights_only=True)
        except (RuntimeError, EOFError, OSError, pickle.UnpicklingError):
            note(f"{self._path} is damaged; starting afresh")
            return 0
        if state["run"] != self._run:
            note(f"{self._path} is from other data or options; starting afresh")
            return 0
        for part, saved in zip(parts, state["parts"], strict=True):
            part.load_state_dict(saved)
        note(f"Resuming after step {state['steps']:,}.")
        return int(state["steps"])

    @contextmanager
    def guarding(self) -> Iterator[None]:
        """Hold Ctrl-C and SIGTERM back until the step in hand is done and saved."""

        def interrupt(*_: object) -> None:
            self._interrupted = True

        before = {number: signal.signal(number, interrupt) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def offer(self, parts: Sequence[Any], steps: int, last: bool) -> None:
        if last or self._interrupted or time.monotonic() - self._saved_s > SAVE_EVERY_S:
            with replacing(self._path) as file:
                torch.save({"run": self._run, "steps": steps, "parts": [part.state_dict() for part in parts]}, file)
            self._saved_s = time.monotonic()
            if self._interrupted:
                raise OfframpError("interrupted; run the same command again to carry on from here")

    def discard(self) -> None:
        self._path.unlink(missing_ok=True)
