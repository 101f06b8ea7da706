"""The records that a soak leaves in its folder, loaded for the checker.

| Path | Holds |
|---|---|
| settings.json, initial.safetensors | The soak's settings and its first model |
| run/ | The server's run folder, with every checkpoint |
| driver.jsonl | The start and end of each fault, the server's printed lines, and exits |
| clients/NAME.jsonl | Each task of that client, with a digest of the model it received |
"""

import json
import re
from pathlib import Path
from typing import NamedTuple

from journal import Entry, filter_events, read_lines
from safetensors import SafetensorError
from safetensors.numpy import load_file
from workload import Model


class Violation(NamedTuple):
    check: str
    text: str


def read_model(path: Path) -> Model | None:
    """Returns None if the file is missing or is not a model."""
    try:
        return load_file(path).get("0")
    except (OSError, SafetensorError):
        return None


def _is_line_of(record: Entry, line: str) -> bool:
    if record["status"] == "ok":
        updates = f"{len(record['accepted'])}/{len(record['selected'])}"
        ending = rf"updates {updates} .* {record['seconds']['total']:.2f}s"
    else:
        ending = re.escape(f"failed: {record['reason']}")
    return re.fullmatch(rf"round +{record['round']}/\d+  {ending}", line) is not None


class SoakRecords:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.settings: Entry = json.loads((folder / "settings.json").read_text())
        self.driver = read_lines(folder / "driver.jsonl")
        self.attempts = read_lines(folder / "run/rounds.jsonl")
        self.committed = [record for record in self.attempts if record["status"] == "ok"]
        journals = sorted(folder.glob("clients/*.jsonl"))
        self.clients = [entry for path in journals for entry in read_lines(path)]
        self.printed_at: dict[int, float] = {}
        """The time of each printed line, by the index in `attempts`. A killed server may have
        recorded an attempt without printing it.
        """
        self.lines_without_record: list[str] = []
        self._match_lines()

    def _match_lines(self) -> None:
        first = 0
        for line in filter_events(self.driver, "line"):
            if not line["text"].startswith("round"):
                continue
            later = range(first, len(self.attempts))
            found = next((i for i in later if _is_line_of(self.attempts[i], line["text"])), None)
            if found is None:
                self.lines_without_record.append(line["text"])
            else:
                self.printed_at[found], first = line["time"], found + 1

    def checkpoint(self, round_number: int) -> Model | None:
        return read_model(self.folder / f"run/checkpoints/{round_number:06}.model.safetensors")
