"""Copies a run folder to a tracker, and follows the run until it ends."""

import logging
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from fedagg._track.errors import InputError
from fedagg._track.figures import FigureChooser
from fedagg._track.records import RecordReader
from fedagg._track.run_folder import check_is_run_folder, is_locked, read_summary
from fedagg._track.tracker import RoundFigures, Tracker

POLL_SECONDS = 0.5
POINTS_PER_WRITE = 5000

_log = logging.getLogger("fedagg.track")


@dataclass(frozen=True)
class Options:
    max_clients: int
    # How long to wait for a run that has not ended, without a server in sight or a new record.
    idle_timeout: float
    once: bool


@dataclass(frozen=True)
class Outcome:
    state: str  # As in the status. It is "running" only with Options.once.
    round: int  # The last round in the copy.


class _Copy:
    """Copies one rounds.jsonl. It is of no more use once that file has been replaced."""

    def __init__(self, reader: RecordReader, tracker: Tracker, max_clients: int) -> None:
        self._reader = reader
        self._tracker = tracker
        self._chooser = FigureChooser(max_clients)
        self._bytes_copied_earlier = tracker.begin(reader.starts_with)
        self._settings: dict[str, str] = {}
        self._elapsed = 0.0
        self.round = 0

    def update_settings(self, settings: dict[str, str]) -> None:
        if settings and settings != self._settings:
            self._tracker.write_settings(settings)
            self._settings = settings

    def copy_new_records(self) -> bool:
        """Returns whether there were any."""
        before = self._reader.prefix
        batch: list[RoundFigures] = []
        points = 0
        for record in self._reader.new_records():
            try:
                self._elapsed += record["seconds"]["total"]
                if record["status"] != "ok":
                    continue
                self.round = int(record["round"])
                figures = self._chooser.figures_of(record)
            except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
                raise InputError(
                    f"{self._reader.place}: it is not the record of a round ({error!r})"
                ) from error
            if self._reader.prefix.size <= self._bytes_copied_earlier:
                continue
            batch.append(RoundFigures(self.round, self._elapsed, figures))
            points += len(figures)
            if points >= POINTS_PER_WRITE:
                self._tracker.write_rounds(batch, self._reader.prefix)
                batch, points = [], 0
        if batch:
            self._tracker.write_rounds(batch, self._reader.prefix)
        return self._reader.prefix != before


def follow(folder: Path, tracker: Tracker, options: Options) -> Outcome:
    while True:
        check_is_run_folder(folder)
        with closing(RecordReader(folder / "rounds.jsonl")) as reader:
            outcome = _follow_file(folder, reader, tracker, options)
        if outcome is not None:
            if outcome.state != "running":
                tracker.write_state(outcome.state)
            return outcome
        _log.info("rounds.jsonl was replaced, so it is read again")


def _follow_file(
    folder: Path, reader: RecordReader, tracker: Tracker, options: Options
) -> Outcome | None:
    """Returns None if rounds.jsonl was replaced."""
    copy = _Copy(reader, tracker, options.max_clients)
    _log.info("copying %s to %s", folder, tracker.location)
    last_activity = time.monotonic()
    has_warned = False
    while True:
        # The records are read last. So if the run has ended, no record of it is missed.
        has_server = is_locked(folder)
        summary = read_summary(folder)
        copy.update_settings(summary.settings)
        if copy.copy_new_records() or has_server:
            last_activity = time.monotonic()
        if reader.was_replaced():
            return None
        # While a server resumes a run, run.json still says how the previous server ended.
        if summary.state != "running" and not has_server:
            return Outcome(summary.state, copy.round)
        if options.once:
            return Outcome("running", copy.round)
        if not has_server:
            if time.monotonic() - last_activity >= options.idle_timeout:
                return Outcome("unknown", copy.round)
            if not has_warned:
                _log.warning(
                    "the run has not ended, but no server is seen in its folder; "
                    "giving up after %g s without a new record",
                    options.idle_timeout,
                )
        has_warned = not has_server
        time.sleep(POLL_SECONDS)
