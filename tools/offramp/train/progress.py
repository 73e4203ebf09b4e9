"""Progress on stderr: a bar on a terminal, and a line now and then in a log."""

import time
from datetime import timedelta

import rich.progress
from rich.console import Console

LOG_EVERY_S = 15

_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(line: str) -> None:
    _console.print(line)


class Progress:
    def __init__(self, title: str, total: int, done: int = 0) -> None:
        self._title, self._total, self._first, self._done = title, total, done, done
        self._started_s = self._logged_s = time.monotonic()
        self._bar = rich.progress.Progress(console=_console, transient=True, disable=not _console.is_terminal)
        self._task = self._bar.add_task(title, total=total, completed=done)

    def __enter__(self) -> "Progress":
        if _console.is_terminal:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if _console.is_terminal:
            self._bar.stop()

    def advance(self, detail: str = "", by: int = 1) -> None:
        self._done += by
        text, now_s = f"{self._title}: {detail}" if detail else self._title, time.monotonic()
        self._bar.update(self._task, completed=self._done, description=text)
        opening = bool(detail) and self._done == self._first + by
        if not _console.is_terminal and (opening or now_s - self._logged_s > LOG_EVERY_S):
            left_s = (now_s - self._started_s) * (self._total - self._done) / (self._done - self._first)
            left = "" if opening else f", {timedelta(seconds=round(left_s))} left"
            say(f"{text} ({self._done / self._total:.0%}{left})")
            self._logged_s = now_s
