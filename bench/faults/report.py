"""Prints what a soak did, and what the checker found."""

from collections import Counter
from collections.abc import Sequence

from deadlines import phase_seconds
from evidence import SoakRecords, Violation
from journal import filter_events
from schedule import KINDS, LENGTHS, PHASES
from workload import ROLES, ROUND_TIMEOUT, role_of

CHECKS = ("deadline", "counted once", "nothing lost", "replay", "progress")
MAX_VIOLATIONS_SHOWN = 10


def _print_row(label: str, cells: Sequence[object], columns: Sequence[str]) -> None:
    padded = (f"{cell:>{len(column) + 2}}" for cell, column in zip(cells, columns, strict=True))
    print(f"{label:14}{''.join(padded)}")


def _print_faults(evidence: SoakRecords) -> None:
    columns = ("total", *LENGTHS, *PHASES, "other")
    counts: Counter[tuple[str, str]] = Counter()
    for fault in filter_events(evidence.driver, "fault"):
        for row in (f"{fault['kind']} {role_of(fault['target'])}", "all"):
            counts.update((row, column) for column in ("total", fault["length"], fault["phase"]))
    _print_row("faults", columns, columns)
    for row in (*(f"{kind} {role}" for role in ROLES for kind in KINDS), "all"):
        _print_row(row, [counts[row, column] for column in columns], columns)


def _print_rounds(evidence: SoakRecords) -> None:
    attempts, committed = evidence.attempts, evidence.committed
    updates = sum(len(record["accepted"]) for record in committed)
    print(f"rounds: {len(committed)} committed, with {updates} updates;", end=" ")
    print(f"{len(attempts) - len(committed)} attempts failed")
    ends = Counter(task["end"] for record in attempts for task in record["timeline"])
    late = sum(len(record["late"]) for record in attempts)
    print("tasks:", *(f"{count} {end}," for end, count in ends.most_common()), f"{late} late")
    longest = max((seconds for _, _, seconds in phase_seconds(evidence)), default=0)
    print(f"longest phase, without the time frozen: {longest:.3f} s", end=" ")
    print(f"(deadline {ROUND_TIMEOUT} s, slack {evidence.settings['slack']} s)")


def print_report(evidence: SoakRecords, violations: list[Violation]) -> None:
    seconds = evidence.driver[-1]["time"] - evidence.driver[0]["time"]
    print(f"seed {evidence.settings['seed']}, {evidence.settings['rule']}, {seconds:.0f} s\n")
    _print_faults(evidence)
    print()
    _print_rounds(evidence)
    print()
    for check in CHECKS:
        found = [violation.text for violation in violations if violation.check == check]
        print(f"{check}: {f'VIOLATED, {len(found)} times' if found else 'holds'}")
        for text in found[:MAX_VIOLATIONS_SHOWN]:
            print(f"  {text}")
