"""Checks that every round ended within its deadline.

--round-timeout bounds each of three phases: the wait for a cohort, the fit and the evaluation. A
phase may last longer only by the time that the server was frozen during it. Cut links and the
faults of clients excuse nothing.
"""

from collections.abc import Iterator

from evidence import Evidence, Violation
from journal import Entry, filter_events
from workload import ROUND_TIMEOUT, SERVER

TIMED_PHASES = ("wait", "fit", "evaluate")


class Freezes:
    """The intervals in which the server was frozen."""

    def __init__(self, driver: list[Entry]) -> None:
        ends: dict[int, float] = {e["number"]: e["time"] for e in filter_events(driver, "healed")}
        self._intervals: list[tuple[float, float]] = [
            (fault["time"], ends.get(fault["number"], float("inf")))
            for fault in filter_events(driver, "fault", target=SERVER, kind="freeze")
        ]

    def running_seconds(self, start: float, end: float) -> float:
        frozen = sum(max(0, min(end, b) - max(start, a)) for a, b in self._intervals)
        return end - start - frozen

    def possible_times(self, seen: float, slack: float) -> list[float]:
        """When something happened that the driver saw at `seen`: then, or just before a freeze that
        kept the server from showing it."""
        starts = (start for start, _ in self._intervals if start < seen)
        return [seen, *(start for start in starts if self.running_seconds(start, seen) < slack)]


def _times_recorded(evidence: Evidence, index: int) -> list[float]:
    """When an attempt's line was printed; or without a line, the kills that may have stopped it."""
    printed = evidence.printed_at
    if index in printed:
        return [printed[index]]
    after = max((time for i, time in printed.items() if i < index), default=0.0)
    before = min((time for i, time in printed.items() if i > index), default=float("inf"))
    kills = filter_events(evidence.driver, "fault", target=SERVER, kind="kill")
    return [kill["time"] for kill in kills if after - 1 < kill["time"] < before]


def phase_seconds(evidence: Evidence) -> Iterator[tuple[Entry, str, float]]:
    """For each timed phase of each attempt, its length without the time frozen.

    A record has only lengths, so it is placed on the driver's clock by what the driver saw. That is
    the line, but for the phases before a commit it is the checkpoint's first file: a server that is
    killed after a commit evaluates, and prints, only when it has been started again.
    """
    freezes = Freezes(evidence.driver)
    begun = {
        entry["round"]: entry["time"]
        for entry in filter_events(evidence.driver, "checkpoint_begun")
    }
    for index, record in enumerate(evidence.attempts):
        seconds = record["seconds"]
        recorded = _times_recorded(evidence, index)
        is_placed = record["status"] == "ok" and record["round"] in begun
        aggregated = [begun[record["round"]]] if is_placed else recorded
        for phase, seen, seconds_after in (
            ("wait", aggregated, seconds["fit"] + seconds["aggregate"]),
            ("fit", aggregated, seconds["aggregate"]),
            ("evaluate", recorded, 0),
        ):
            ends = [
                time - seconds_after
                for one in seen
                for time in freezes.possible_times(one, evidence.settings["slack"])
            ]
            lengths = [freezes.running_seconds(end - seconds[phase], end) for end in ends]
            yield record, phase, min(lengths, default=seconds[phase])


def _gaps_between_lines(driver: list[Entry]) -> Iterator[tuple[float, float]]:
    """From each printed line to the next, or to the server's end. A server that was killed counts
    as down until it has --min-clients again, which it shows by printing its fleet."""
    since = None
    for entry in driver:
        is_kill = entry["event"] == "fault" and (entry["target"], entry["kind"]) == (SERVER, "kill")
        is_end = is_kill or entry["event"] in ("stopping", "end")
        if entry["event"] == "line" or is_end:
            if since is not None:
                yield since, entry["time"]
            since = None if is_end else entry["time"]
        if entry["event"] == "stopping":
            return


def check_deadlines(evidence: Evidence) -> Iterator[Violation]:
    slack = evidence.settings["slack"]
    for record, phase, seconds in phase_seconds(evidence):
        if seconds > ROUND_TIMEOUT + slack:
            attempt = f"round {record['round']}, attempt {record['attempt']}"
            yield Violation("deadline", f"{attempt}: {phase} ran for {seconds:.2f} s")

    # This uses only the driver's clock, so it also finds an attempt that never left a record.
    freezes = Freezes(evidence.driver)
    for start, end in _gaps_between_lines(evidence.driver):
        seconds = freezes.running_seconds(start, end)
        if seconds > len(TIMED_PHASES) * ROUND_TIMEOUT + slack:
            yield Violation("deadline", f"no attempt ended for {seconds:.2f} s from {start:.3f}")
