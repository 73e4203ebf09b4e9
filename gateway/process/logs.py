"""Logs go to stderr, one line for each event, and never hold a payload or a secret."""

import sys
from contextlib import suppress
from typing import Literal

import structlog

Level = Literal["debug", "info", "warning", "error"]
Style = Literal["text", "json"]

log: structlog.typing.FilteringBoundLogger = structlog.get_logger()


class _Stderr:
    """A log that cannot be written, on a full disk or to a closed pipe, stops no sample."""

    def info(self, line: str) -> None:
        with suppress(OSError):
            sys.stderr.write(f"{line}\n")
            sys.stderr.flush()

    debug = warning = error = critical = exception = info


def configure_logs(level: Level, style: Style) -> None:
    render: structlog.typing.Processor = (
        structlog.processors.JSONRenderer()
        if style == "json"
        else structlog.processors.LogfmtRenderer(key_order=["timestamp", "level", "event"], bool_as_flag=False)
    )
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.format_exc_info,
            render,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: _Stderr(),
    )
