"""Logging: JSON unless standard error is a terminal. No key, token, payload or password may reach it."""

import logging
import sys
import traceback
from typing import Any

import structlog
from structlog.typing import EventDict

# Other exceptions may quote what they were given, such as a row that a database refused.
_SAFE_MESSAGES = (RuntimeError, AssertionError, AttributeError, NameError, TypeError)


def _describe_exception(logger: object, method: str, event: EventDict) -> EventDict:
    info: Any = event.pop("exc_info", None)
    error = sys.exception() if info is True else info[1] if isinstance(info, tuple) else info
    lines: list[str] = []
    while error and len(lines) < 200:
        name = type(error).__name__
        lines.append(f"{name}: {error}\n" if type(error) in _SAFE_MESSAGES else f"{name}\n")
        lines += traceback.format_tb(error.__traceback__)
        error = error.__cause__
    if lines:
        event["exception"] = "".join(lines)
    return event


def configure_logging(level: str) -> None:
    shared: list[Any] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper("iso"),
        _describe_exception,
    ]
    renderer: Any = structlog.dev.ConsoleRenderer() if sys.stderr.isatty() else structlog.processors.JSONRenderer()
    structlog.configure(
        processors=[*shared, renderer],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
    handler = logging.StreamHandler()
    plain = [structlog.stdlib.ProcessorFormatter.remove_processors_meta, renderer]
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(foreign_pre_chain=shared, processors=plain))
    # Below a warning, libraries log statements and URLs.
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("sqlalchemy.pool").setLevel(logging.CRITICAL)  # it reports each connection lost in an outage
    logging.getLogger("asyncmy").setLevel(logging.ERROR)
