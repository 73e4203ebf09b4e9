"""Logs go to stderr, one line for each event, and never hold a payload or a secret."""

import sys
from typing import Literal

import structlog

Level = Literal["debug", "info", "warning", "error"]
Style = Literal["text", "json"]

log: structlog.typing.FilteringBoundLogger = structlog.get_logger()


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
        logger_factory=structlog.PrintLoggerFactory(sys.stderr),
    )
