"""Journals: files of JSON lines, stamped with the monotonic clock that all processes share."""

import json
import time
from pathlib import Path
from typing import Any

Entry = dict[str, Any]


class Journal:
    """Appends each entry with one write, so a killed process loses no entry that it has written."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def write(self, event: str, **fields: object) -> bytes:
        """Appends an entry and returns its line. A `time` field overrides the current time."""
        line = json.dumps({"time": time.monotonic(), "event": event, **fields}).encode() + b"\n"
        with self._path.open("ab", buffering=0) as file:
            file.write(line)
        return line


def read_lines(path: Path) -> list[Entry]:
    """Returns the entries, or an empty list if the file does not exist."""
    return [json.loads(line) for line in path.read_bytes().splitlines()] if path.exists() else []


def filter_events(entries: list[Entry], event: str, **fields: object) -> list[Entry]:
    """Returns the entries for `event` that have all the given fields and values."""
    return [e for e in entries if e["event"] == event and fields.items() <= e.items()]
