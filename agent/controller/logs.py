"""The agent's log: one line for each event, as JSON or as text, on stderr."""

import json
import logging
import sys
from contextvars import ContextVar
from datetime import UTC, datetime

from cede.config.errors import explain
from cede.diffing.terminal import printable

current_app = ContextVar("current_app", default="")  # For the lines of code that knows of no apps.

_FIELDS = ("app", "event", "revision", "address")


class _Lines(logging.Formatter):
    def __init__(self, style: str) -> None:
        super().__init__()
        self._json = style == "json"

    def format(self, record: logging.LogRecord) -> str:
        message = record.getMessage().replace("\n  ", ". ").strip()
        if record.exc_info and record.exc_info[1]:
            message += f": {explain(record.exc_info[1])}"
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        time, level = time.replace("+00:00", "Z"), record.levelname.lower()
        fields = {name: str(value) for name in _FIELDS if (value := getattr(record, name, ""))}
        if app := current_app.get():
            fields.setdefault("app", app)
        if self._json:
            return json.dumps({"time": time, "level": level, "message": message, **fields})
        subject = f"{fields['app']}: " if "app" in fields else ""
        return printable(f"{time} {level:7} {subject}{message}")


def start_logging(style: str, level: str) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Lines(style))
    # Libraries log addresses, which may hold tokens, at every level but the highest.
    logging.basicConfig(handlers=[handler], level=logging.ERROR, force=True)
    logging.getLogger("cede").setLevel(level.upper())
