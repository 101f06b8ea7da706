"""Writes a run as a TensorBoard event file."""

import hashlib
import os
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.summary import hparams

from fedagg._track.errors import InputError
from fedagg._track.records import Prefix
from fedagg._track.tracker import RoundFigures

EMPTY_FILE_SECONDS = 3600
MAX_FLOAT32 = 3.4028234663852886e38


def _discard(path: Path) -> None:
    """Leaves an empty file in place of an earlier copy, and removes an old empty file.

    A running TensorBoard never reads on if the file that it is reading disappears.
    """
    status = path.stat()
    if status.st_size > 0:
        path.unlink()
        path.touch()
    elif time.time() - status.st_mtime > EMPTY_FILE_SECONDS:
        path.unlink()


class TensorBoardTracker:
    """Each copy is a new event file with the whole run, which replaces the earlier copy's file.

    SummaryWriter is not used, because it writes on another thread, where errors are lost.
    """

    def __init__(self, run_folder: Path, directory: Path) -> None:
        # An absolute path cannot be taken for the address of a bucket.
        self._directory = directory.absolute()
        self._mark = ".fedagg-" + hashlib.sha256(os.fsencode(run_folder.resolve())).hexdigest()[:16]
        self._writer: Any = None
        self._start = 0.0

    @property
    def location(self) -> str:
        return str(self._directory)

    def begin(self, is_valid: Callable[[Prefix], bool]) -> int:
        self.close()
        self._directory.mkdir(parents=True, exist_ok=True)
        earlier = list(self._directory.glob("*tfevents*"))
        if any(not path.name.endswith(self._mark) for path in earlier):
            raise InputError(
                f"{self._directory} holds the events of another run: choose another --name"
            )
        for path in earlier:
            _discard(path)
        # A running TensorBoard reads a file only if its name sorts after the previous file's name.
        suffix = f".{time.time_ns()}{self._mark}"
        self._writer = EventsWriter(str(self._directory / "events"), suffix)
        self._start = time.time()
        # This event makes a running TensorBoard drop the points of the earlier copy.
        self._write(Event(step=0, session_log=SessionLog(status=SessionLog.START)))
        return 0

    def write_settings(self, settings: Mapping[str, str]) -> None:
        # The other two summaries would limit TensorBoard's table to the columns of one run.
        _, session_start, _ = hparams(dict(settings), {})
        self._write(Event(summary=session_start))

    def write_rounds(self, rounds: Sequence[RoundFigures], prefix: Prefix) -> None:
        for entry in rounds:
            values = [
                Summary.Value(tag=name, simple_value=max(-MAX_FLOAT32, min(value, MAX_FLOAT32)))
                for name, value in entry.figures.items()
            ]
            self._write(Event(step=entry.round, summary=Summary(value=values)), entry.elapsed)

    def write_state(self, state: str) -> None:
        """TensorBoard does not show a run's state."""

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()
            self._writer = None

    def _write(self, event: Any, elapsed: float = 0) -> None:
        event.wall_time = self._start + elapsed
        self._writer.write_event(event)
        self._writer.flush()
