"""Checks that every round ended within its deadline.

--round-timeout limits each of three phases: the wait for a cohort, the fit and the evaluation. A
phase may exceed that limit only by the time that the server was frozen during the phase. Cut links
and client faults give no extra time.
"""

from collections.abc import Iterator

from evidence import SoakRecords, Violation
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
        """Returns the times at which an event may have happened, if the driver saw it at `seen`.

        It happened either at `seen`, or just before a freeze that delayed the server's output.
        """
        starts = (start for start, _ in self._intervals if start < seen)
        return [seen, *(start for start in starts if self.running_seconds(start, seen) < slack)]


def _times_recorded(evidence: SoakRecords, index: int) -> list[float]:
    """Returns when an attempt's line was printed.

    If the attempt has no line, returns the times of the kills that may have prevented the line.
    """
    printed = evidence.printed_at
    if index in printed:
        return [printed[index]]
    after = max((time for i, time in printed.items() if i < index), default=0.0)
    before = min((time for i, time in printed.items() if i > index), default=float("inf"))
    kills = filter_events(evidence.driver, "fault", target=SERVER, kind="kill")
    return [kill["time"] for kill in kills if after - 1 < kill["time"] < before]


def phase_seconds(evidence: SoakRecords) -> Iterator[tuple[Entry, str, float]]:
    """Yields the length of each timed phase of each attempt, without the time frozen.

    A record has only durations, so an event that the driver saw places them on the driver's clock.
    That event is usually the printed line. For the phases before a commit, it is the creation of
    the checkpoint's first file. The reason is that a server that is killed after a commit evaluates
    and prints only after its restart.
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
    """Yields the intervals from each printed line to the next line, or to the server's end.

    A killed server counts as down until it has --min-clients again. It prints its fleet then.
    """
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


def check_deadlines(evidence: SoakRecords) -> Iterator[Violation]:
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
