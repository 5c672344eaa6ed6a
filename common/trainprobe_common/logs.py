"""Configuring the server's and the worker's logs, as text or as JSON lines."""

import json
import logging
from datetime import datetime, timezone

from trainprobe_common.settings import SharedSettings

_EXTRA_FIELDS = ("run", "slot", "status")


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        at = datetime.fromtimestamp(record.created, timezone.utc)
        line = {
            "time": at.isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        line |= {name: getattr(record, name) for name in _EXTRA_FIELDS if hasattr(record, name)}
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line)


def configure_logging(settings: SharedSettings) -> None:
    handler = logging.StreamHandler()
    as_text = logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%H:%M:%S")
    handler.setFormatter(_JsonFormatter() if settings.log_format == "json" else as_text)
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    for package in ("trainprobe_server", "trainprobe_worker"):
        logging.getLogger(package).setLevel(settings.log_level.upper())
