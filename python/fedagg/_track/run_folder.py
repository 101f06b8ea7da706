"""Reads a run folder that a server may be using. Nothing here writes a file or takes a lock."""

import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedagg._track.errors import InputError

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Summary:
    """What run.json says. The state is "running" also if the server was killed."""

    state: str
    settings: dict[str, str]


def parse_versioned(text: bytes) -> dict[str, Any]:
    """Parses run.json or a line of rounds.jsonl. Raises ValueError if that is not possible."""
    value = json.loads(text.decode("utf-8-sig"))
    if not isinstance(value, dict) or not isinstance(value.get("version"), int):
        raise ValueError("it has no format version")
    if value["version"] > FORMAT_VERSION:
        raise ValueError("a newer fedagg wrote it")
    return value


def check_is_run_folder(folder: Path) -> None:
    if not folder.exists():
        raise InputError(f"{folder} is not a run folder: it does not exist")
    # A server locks the folder before it writes the first file.
    if not is_locked(folder) and not any(
        (folder / name).exists() for name in ("run.json", "rounds.jsonl")
    ):
        raise InputError(f"{folder} is not a run folder: it has no run.json or rounds.jsonl")


def read_summary(folder: Path) -> Summary:
    path = folder / "run.json"
    try:
        summary = parse_versioned(path.read_bytes())
        settings = summary.get("settings") or _settings_of_newest_checkpoint(folder)
        settings = {"rounds": summary["rounds"], **settings}
        return Summary(summary["state"], {name: str(value) for name, value in settings.items()})
    except FileNotFoundError:
        return Summary("running", {})
    except KeyError as error:
        raise InputError(f"{path}: it has no key {error}") from error
    except (TypeError, ValueError) as error:
        raise InputError(f"{path}: {error}") from error


def _settings_of_newest_checkpoint(folder: Path) -> dict[str, str]:
    """Release 0.1.0 recorded settings only in the checkpoints' manifests."""
    manifests = [path for path in folder.glob("checkpoints/*.json") if path.stem.isdecimal()]
    for path in sorted(manifests, key=lambda path: int(path.stem), reverse=True):
        with suppress(OSError, KeyError, TypeError, ValueError):
            return dict(json.loads(path.read_bytes())["settings"])
    return {}


def is_locked(folder: Path) -> bool:
    """Returns whether a server that this process can see holds the folder's lock.

    This reads the kernel's list of locks. Trying the lock itself, even for an instant, could make
    a server that starts at that moment fail.
    """
    try:
        lock = rf"^\d+: FLOCK +ADVISORY +WRITE +\S+ {_name_in_list_of_locks(folder)} "
        return re.search(lock, Path("/proc/locks").read_text(), re.MULTILINE) is not None
    except OSError:
        return False


def _name_in_list_of_locks(folder: Path) -> str:
    """The list has the device of the mount. On Btrfs, that is not the device that stat gives."""
    descriptor = os.open(folder, os.O_PATH | os.O_DIRECTORY)
    try:
        status = os.fstat(descriptor)
        details = Path(f"/proc/self/fdinfo/{descriptor}").read_bytes()
    finally:
        os.close(descriptor)
    major, minor = os.major(status.st_dev), os.minor(status.st_dev)
    if mount := re.search(rb"mnt_id:\s*(\d+)", details):
        mounts = Path("/proc/self/mountinfo").read_bytes()
        if device := re.search(rb"^%b \d+ (\d+):(\d+) " % mount[1], mounts, re.MULTILINE):
            major, minor = int(device[1]), int(device[2])
    return f"{major:02x}:{minor:02x}:{status.st_ino}"
