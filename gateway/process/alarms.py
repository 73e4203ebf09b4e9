"""What is wrong at present, for the status and the log."""

import asyncio

from gateway.process.logs import log

LOSS_SHOWN_S = 600


class Alarms:
    """The alarms that are raised. Each is logged when it comes and when it goes, however often it is set in between."""

    def __init__(self) -> None:
        self.active: dict[str, str] = {}
        self._details: dict[str, tuple[str, str | None]] = {}  # each one's note and cause
        self._timers: dict[str, asyncio.TimerHandle] = {}

    def set(self, name: str, problem: str | None, note: str = "", cause: str | None = None) -> None:
        """Raise the alarm, or with `None`, clear it.

        `note` follows the problem where the alarm is shown, and is not logged, so it may hold a count. Of several
        alarms with one `cause`, only one is shown.
        """
        if timer := self._timers.pop(name, None):
            timer.cancel()
        if problem is not None:
            self._details[name] = note, cause
        if problem == self.active.get(name):
            return
        if problem is None:
            del self.active[name], self._details[name]
            log.info("alarm cleared", alarm=name)
        else:
            self.active[name] = problem
            log.warning("alarm", alarm=name, problem=problem)

    def set_for_a_while(self, name: str, problem: str) -> None:
        """For a loss that is over as soon as it happens, so that nothing else would clear its alarm."""
        self.set(name, problem)
        self.clear_after(name, LOSS_SHOWN_S)

    def clear_after(self, name: str, delay_s: float) -> None:
        """Unless it is set again before then. A second call does not put it off."""
        if name in self.active and name not in self._timers:
            self._timers[name] = asyncio.get_running_loop().call_later(delay_s, self.set, name, None)

    def shown(self) -> dict[str, str]:
        """For the status. Of those with one cause, the one with the shortest name is the most general."""
        by_cause: dict[object, str] = {}
        for name in sorted(self.active, key=lambda name: (len(name), name)):
            by_cause.setdefault(self._details[name][1] or (name,), name)
        names = set(by_cause.values())
        return {name: f"{problem}{self._details[name][0]}" for name, problem in self.active.items() if name in names}
