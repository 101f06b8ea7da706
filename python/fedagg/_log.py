"""Passes the server's log on to Python."""

import json
import logging
import sys
from collections.abc import Callable
from datetime import datetime, timezone

LOGGER = logging.getLogger("fedagg")


def print_to_stderr(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


class ServerLog:
    """Gives each message to the logger "fedagg".

    Python shows no information unless a program has set up logging, but a server must say where it
    listens and what it waits for. So without a handler, or with `log_format`, messages from `level`
    up are written as `fedagg serve` writes them.
    """

    def __init__(
        self, log_format: str | None, level: int, write: Callable[[str], None] = print_to_stderr
    ) -> None:
        self._format = log_format
        self._level = level
        self._write = write

    def emit(self, level: int, message: str) -> None:
        if self._format is None and LOGGER.hasHandlers():
            LOGGER.log(level, "%s", message)
        elif level >= (LOGGER.level or self._level):
            self._write(self._line(logging.getLevelName(level).lower(), message))

    def _line(self, level: str, message: str) -> str:
        if self._format != "json":
            return f"{datetime.now().isoformat(' ', 'milliseconds')} {level:7} {message}"
        time = datetime.now(timezone.utc).isoformat("T", "milliseconds").replace("+00:00", "Z")
        return json.dumps({"time": time, "level": level, "message": message})
