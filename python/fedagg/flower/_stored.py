"""Reads and writes the JSON files that `run_app` keeps in a run folder."""

import json
import os
from pathlib import Path
from typing import Any

_VERSION = 1


def read(path: Path, key: str) -> Any:
    """Returns None if the file does not exist."""
    if not path.exists():
        return None
    try:
        stored = json.loads(path.read_bytes())
        if stored["version"] != _VERSION:
            raise ValueError(f"its version is not {_VERSION}")
        return stored[key]
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"cannot read {path}: {error}") from None


def write(path: Path, key: str, value: Any) -> None:
    """Replaces the file in one durable step. A value of None removes the file."""
    if value is None:
        return path.unlink(missing_ok=True)
    partial = path.with_suffix(".new")
    with partial.open("w") as file:
        json.dump({"version": _VERSION, key: value}, file)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
