"""What is wrong at present, for the status and the log."""

import asyncio

from gateway.process.logs import log

LOSS_SHOWN_S = 600


class Alarms:
    """The alarms that are raised. Each is logged when it comes and when it goes, however often it is set in between."""

    def __init__(self) -> None:
        self.active: dict[str, str] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}

    def set(self, name: str, problem: str | None) -> None:
        """Raise the alarm, or with `None`, clear it."""
        if timer := self._timers.pop(name, None):
            timer.cancel()
        if problem == self.active.get(name):
            return
        if problem is None:
            del self.active[name]
            log.info("alarm cleared", alarm=name)
        else:
            self.active[name] = problem
            log.warning("alarm", alarm=name, problem=problem)

    def set_for_a_while(self, name: str, problem: str) -> None:
        """For a loss that is over as soon as it happens, so that nothing else would clear its alarm."""
        self.set(name, problem)
        self._timers[name] = asyncio.get_running_loop().call_later(LOSS_SHOWN_S, self.set, name, None)
