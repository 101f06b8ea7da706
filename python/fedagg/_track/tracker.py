"""The interface of a place to which a run is copied."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from fedagg._track.records import Prefix


@dataclass(frozen=True)
class RoundFigures:
    round: int
    elapsed: float  # The seconds of all attempts, up to the end of this round.
    figures: dict[str, float]


class Tracker(Protocol):
    @property
    def location(self) -> str:
        """Where the copy is, for a message. Valid after `begin`."""

    def begin(self, is_valid: Callable[[Prefix], bool]) -> int:
        """Starts or continues a copy, and returns how many bytes of rounds.jsonl it already has.

        `is_valid` says whether the file still starts with a prefix. This method is called again
        whenever the file has been replaced.
        """

    def write_settings(self, settings: Mapping[str, str]) -> None: ...

    def write_rounds(self, rounds: Sequence[RoundFigures], prefix: Prefix) -> None:
        """Adds the rounds. After that, the copy covers `prefix`."""

    def write_state(self, state: str) -> None:
        """Records how the run ended: "complete", "stopped", "failed" or "unknown"."""

    def close(self) -> None: ...
