"""Stores the states of a simulation's clients and of its attack, in step with the checkpoints.

A run passes through stages: the fits of round r are stage 2r, and its evaluations are stage 2r + 1.
Each state is stored under the stage that made it, before the server gets that stage's answers. A
resumed run drops the stages that its checkpoint does not cover, and repeats them.
"""

import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from fedagg._errors import RunFailedError
from fedagg._host import Start
from fedagg._simulation.client_state import SavedState

ATTACK = -1  # The owner of the attack's state. Any other owner is a client's index.

_FORMAT_VERSION = 1
_PART_BYTES = 64 << 20  # One value in SQLite must be under 1 GB.

# The cache has 64 MiB. Secure deletion, which some systems turn on, would write each state twice.
_SETTINGS = "PRAGMA cache_size = -65536; PRAGMA secure_delete = OFF;"
_CREATE_TABLES = f"""
BEGIN;
CREATE TABLE states (owner, stage, part, crc32, bytes, PRIMARY KEY (owner, stage, part));
CREATE TABLE stages (version, oldest, newest);
INSERT INTO stages VALUES ({_FORMAT_VERSION}, 0, 0);
COMMIT;
"""


def stage_of(round: int, is_evaluation: bool) -> int:
    return 2 * round + is_evaluation


class StateStore:
    """Only one thread at a time may use it."""

    def __init__(
        self, start: Start, keep_checkpoints: int, allow_pickle: bool, rounds_ahead: int
    ) -> None:
        """Without a run folder, the states that do not fit the cache go to a nameless file.

        Asynchronous rounds can be made of updates from earlier fits alone. Up to `rounds_ahead`
        rounds in a row may then end without a new fit, and so without a new stage.
        """
        self._stages_ahead = 2 * rounds_ahead
        self._path = start.out and start.out / "checkpoints" / "simulation.sqlite"
        # During the fits of round r, the oldest checkpoint is that of round r - keep_checkpoints.
        self._kept_stages = 2 * keep_checkpoints - 1 if start.out else 0
        self._allow_pickle = allow_pickle
        round = start.resumed_after
        self.has_earlier_rounds = bool(round)
        self._resumed_stage = -1 if round is None else stage_of(round, not start.is_at_evaluation)
        self._stage = self._resumed_stage + 1
        with self._explaining_errors(), ExitStack() as on_error:
            if self._path and round is None:
                self._path.parent.mkdir(exist_ok=True)
                self._path.unlink(missing_ok=True)
            elif self._path and not self._path.exists():
                raise self._cannot_resume("is missing")
            self._database = sqlite3.connect(self._path or "", check_same_thread=False)
            on_error.callback(self.close)
            self._database.executescript(_SETTINGS)
            if round is None:
                self._database.executescript(_CREATE_TABLES)
            else:
                self._rewind(round)
            on_error.pop_all()

    def enter_stage(self, stage: int) -> None:
        self._stage = max(self._stage, stage)

    def load(self, owner: int) -> SavedState | None:
        with self._explaining_errors():
            rows = self._database.execute(
                "SELECT stage, crc32, bytes FROM states WHERE owner = :owner AND stage = "
                "(SELECT max(stage) FROM states WHERE owner = :owner) ORDER BY part",
                {"owner": owner},
            ).fetchall()
        if not rows:
            return None
        stages, checksums, parts = zip(*rows, strict=True)
        is_from_this_run = stages[0] > self._resumed_stage
        if not is_from_this_run and checksums != tuple(map(zlib.crc32, parts)):
            raise self._cannot_resume("is damaged")
        return SavedState(b"".join(parts), is_from_this_run or self._allow_pickle)

    def save(self, owner: int, pickled: bytes) -> None:
        """Also drops the owner's older states that no checkpoint needs."""
        values = {"owner": owner, "stage": self._stage, "oldest": self._oldest_stage()}
        with self._explaining_errors():
            execute = self._database.execute
            execute("DELETE FROM states WHERE owner = :owner AND stage = :stage", values)
            for part, start in enumerate(range(0, len(pickled), _PART_BYTES)):
                data = memoryview(pickled)[start : start + _PART_BYTES]
                row = owner, self._stage, part, zlib.crc32(data), data
                execute("INSERT INTO states VALUES (?, ?, ?, ?, ?)", row)
            execute(
                "DELETE FROM states WHERE owner = :owner AND stage < "
                "(SELECT max(stage) FROM states WHERE owner = :owner AND stage <= :oldest)",
                values,
            )

    def commit(self) -> None:
        """When it returns, the states that were saved are on disk."""
        with self._explaining_errors():
            self._database.execute(
                "UPDATE stages SET oldest = max(oldest, ?), newest = ?",
                [self._oldest_stage(), self._stage + self._stages_ahead],
            )
            self._database.commit()

    def close(self) -> None:
        self._database.close()

    def _oldest_stage(self) -> int:
        """Returns the stage of the oldest checkpoint that the run keeps."""
        return self._stage - self._kept_stages

    def _rewind(self, round: int) -> None:
        """Goes back to the states that belong to the checkpoint of this round."""
        version, oldest, newest = self._database.execute("SELECT * FROM stages").fetchone()
        if version != _FORMAT_VERSION:
            raise self._cannot_resume("was written by a newer fedagg")
        if self._resumed_stage < oldest or newest < stage_of(round, False):
            raise self._cannot_resume(f"does not hold the states of round {round}")
        self._database.execute("DELETE FROM states WHERE stage > ?", [self._resumed_stage])
        self._database.execute("UPDATE stages SET newest = ?", [self._resumed_stage])
        self._database.commit()

    def _cannot_resume(self, problem: str) -> ValueError:
        return ValueError(
            f"{self._path} {problem}, so the clients cannot go on where they stopped; for a new "
            "run from the model, give initial_model and another out"
        )

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            place = self._path or "a temporary file"
            raise RunFailedError(f"cannot keep the clients' states in {place}: {error}") from None
