"""One JSON object for each log line.

Use the standard library: `log.info("bound", extra={"pod": pod.key, "uid": pod.uid})`. The extras become fields,
and a `uid` brings that pod's trace id along.
"""

from __future__ import annotations

import logging
import sys
from datetime import UTC, datetime

import msgspec

from berth.telemetry import tracing

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime"}


class JsonLines(logging.Formatter):
    def __init__(self, service: str) -> None:
        super().__init__()
        self._service = f"berth-{service}"

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "service": self._service,
            "message": record.getMessage(),
            **{name: value for name, value in vars(record).items() if name not in _STANDARD},
        }
        if "uid" in line and (trace := tracing.trace_id(str(line["uid"]))):
            line["trace_id"] = trace
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return msgspec.json.encode(line, enc_hook=str).decode()


def configure(service: str, level: str = "info") -> None:
    """Libraries stay at warning whatever the level: their debug lines quote requests, and so credentials."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(JsonLines(service))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("berth").setLevel(level.upper())
    logging.captureWarnings(True)
