"""What is wrong at present, for the status and the log."""

from gateway.process.logs import log


class Alarms:
    """Each alarm is logged when it comes and when it goes, however often it is set in between."""

    def __init__(self) -> None:
        self.active: dict[str, str] = {}

    def set(self, name: str, problem: str | None) -> None:
        """Raise the alarm, or with `None`, clear it."""
        if problem == self.active.get(name):
            return
        if problem is None:
            del self.active[name]
            log.info("alarm cleared", alarm=name)
        else:
            self.active[name] = problem
            log.warning("alarm", alarm=name, problem=problem)
