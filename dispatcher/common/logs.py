"""Structured logs, one JSON object a line, through the standard `dispatcher` logger."""

import logging
import sys
import traceback
from typing import Any

import msgspec
import structlog
from structlog.typing import EventDict

from dispatcher.common import clock
from dispatcher.common.errors import Misconfigured

_LEVELS = ("debug", "info", "warning", "error")
_encoder = msgspec.json.Encoder(enc_hook=str)


def _render(_logger: Any, level: str, fields: EventDict) -> str:
    return _encoder.encode({"time": clock.rfc3339(clock.now()), "level": level, **fields}).decode()


# Wrapped here, not configured globally, so an app that imports us keeps its own structlog set-up.
log = structlog.stdlib.BoundLogger(
    logging.getLogger("dispatcher"), [structlog.stdlib.filter_by_level, _render], {}
)


def error_fields(error: BaseException) -> dict[str, Any]:
    """Log fields for a bug: its type and place. Its message may quote a payload or a secret."""
    frames = traceback.extract_tb(error.__traceback__)
    return {
        "exception": type(error).__name__,
        "stack": [f"{frame.filename}:{frame.lineno} in {frame.name}" for frame in frames],
    }


def configure(level: str) -> None:
    """For our own processes only."""
    if level not in _LEVELS:
        raise Misconfigured(f"must be one of {', '.join(_LEVELS)}", field="DISPATCHER_LOG_LEVEL")
    logger = logging.getLogger("dispatcher")
    logger.handlers = [logging.StreamHandler(sys.stderr)]
    logger.setLevel(level.upper())
    logger.propagate = False
    # urllib3's warnings quote customers' URLs and response headers.
    logging.getLogger("urllib3").setLevel(logging.CRITICAL)
