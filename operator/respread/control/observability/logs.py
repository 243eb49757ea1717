"""Sends our log lines and the libraries' through structlog, as one stream."""

import asyncio
import logging
import sys
from typing import Any

import structlog
from structlog.typing import EventDict, Processor, WrappedLogger

from respread.model.text import plain

MAX_TEXT = 2000


def configure(level: str = "info", *, as_json: bool, colors: bool = False) -> None:
    shared: list[Processor] = [
        structlog.stdlib.add_log_level,
        _shorten,
        structlog.processors.TimeStamper(fmt="iso" if as_json else "%H:%M:%S"),
    ]
    render: list[Processor] = (
        [structlog.processors.JSONRenderer()]
        if as_json
        else [
            _escape,
            structlog.dev.ConsoleRenderer(
                colors=colors, exception_formatter=structlog.dev.plain_traceback
            ),
        ]
    )
    structlog.configure(
        processors=[
            structlog.stdlib.filter_by_level,
            *shared,
            structlog.stdlib.ProcessorFormatter.wrap_for_formatter,
        ],
        logger_factory=lambda *_: logging.getLogger("respread"),
        wrapper_class=structlog.stdlib.BoundLogger,
    )
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=[*shared, structlog.stdlib.add_logger_name],
            processors=[
                structlog.stdlib.ProcessorFormatter.remove_processors_meta,
                structlog.processors.format_exc_info,
                *render,
            ],
        )
    )
    threshold = logging.getLevelNamesMapping()[level.upper()]
    # Libraries log a line for every object and request below this.
    logging.basicConfig(handlers=[handler], level=max(threshold, logging.WARNING), force=True)
    logging.getLogger("respread").setLevel(threshold)
    logging.captureWarnings(capture=True)


def log_loop_error(loop: asyncio.AbstractEventLoop, report: dict[str, Any]) -> None:
    """Logs what the event loop reports, but for a write to a connection that it has closed.

    uvloop makes one when a request is cancelled just as its TLS handshake ends.
    """
    if not str(report.get("exception")).endswith("the handler is closed"):
        loop.default_exception_handler(report)


def _shorten(_logger: WrappedLogger, _method: str, entry: EventDict) -> EventDict:
    """Shortens long values: some names in a cluster may be of any length."""
    for key, value in entry.items():
        if isinstance(value, str) and len(value) > MAX_TEXT:
            entry[key] = f"{value[: MAX_TEXT // 2]}...{value[-MAX_TEXT // 2 :]}"
    return entry


def _escape(_logger: WrappedLogger, _method: str, entry: EventDict) -> EventDict:
    """Escapes values, so that text from the cluster cannot start a line or drive the terminal."""
    for key, value in entry.items():
        if key == "exception":
            entry[key] = "\n".join(f"    {plain(line)}" for line in value.split("\n"))
        elif isinstance(value, str):
            entry[key] = plain(value)
    return entry
