"""Journals: files of JSON lines, stamped with the monotonic clock that all processes share."""

import json
import time
from pathlib import Path
from typing import Any

Entry = dict[str, Any]


class Journal:
    """Each entry is one write, so a process that is killed keeps all that it has written."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def write(self, event: str, **fields: object) -> bytes:
        """Returns the line. A `time` among the fields replaces the present time."""
        line = json.dumps({"time": time.monotonic(), "event": event, **fields}).encode() + b"\n"
        with self._path.open("ab", buffering=0) as file:
            file.write(line)
        return line


def read_lines(path: Path) -> list[Entry]:
    """A file that was never written has no lines."""
    return [json.loads(line) for line in path.read_bytes().splitlines()] if path.exists() else []


def filter_events(entries: list[Entry], event: str, **fields: object) -> list[Entry]:
    return [e for e in entries if e["event"] == event and fields.items() <= e.items()]
