"""Judges a soak by the records in its folder, and prints a report: checker.py FOLDER

Exits 1 on a violation.
"""

import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import workload
from deadlines import check_deadlines
from evidence import SoakRecords, Violation
from journal import filter_events
from replay import check_replay
from report import print_report
from schedule import PHASES

MAX_FAULTS_PER_COMMIT = 5
# A shorter soak may miss the shortest phases by chance.
FAULTS_FOR_EVERY_PHASE = 150


def _stored_digests(evidence: SoakRecords) -> dict[int, str]:
    """Returns the digests of the first model, and of each committed round with a checkpoint."""
    numbers = [0, *(record["round"] for record in evidence.committed)]
    models = ((number, evidence.checkpoint(number)) for number in numbers)
    return {number: workload.digest(model) for number, model in models if model is not None}


def check_updates(evidence: SoakRecords, digests: dict[int, str]) -> Iterator[Violation]:
    """Checks that each accepted update is one fit of its client, on its round's starting model."""
    fits = {(fit["client"], fit["id"]): fit for fit in filter_events(evidence.clients, "fit")}
    used_in: dict[str, int] = {}
    for record in evidence.committed:
        number = record["round"]
        tasks = [t for t in record["timeline"] if (t["task"], t["end"]) == ("fit", "accepted")]
        counts = Counter(record["accepted"]) | Counter(task["client"] for task in tasks)
        for name, count in counts.items():
            update = f"round {number}: the update of {name}"
            if count > 1:
                yield Violation("counted once", f"{update} was accepted {count} times")
            fit_id = record["fit"]["clients"].get(name, {}).get("metrics", {}).get("fit_id")
            fit = fits.get((name, fit_id))
            if fit is None:
                yield Violation("counted once", f"{update} is not in that client's journal")
                continue
            if used_in.setdefault(fit_id, number) != number:
                yield Violation("counted once", f"{update} counted in round {used_in[fit_id]} too")
            if (fit["model_round"], fit["digest"]) != (number - 1, digests.get(number - 1)):
                yield Violation("counted once", f"{update} was trained on another model")


def check_history(evidence: SoakRecords, digests: dict[int, str]) -> Iterator[Violation]:
    """Checks that everything that was printed or sent to a client is still in the run folder."""
    last = 0
    for number in (record["round"] for record in evidence.committed):
        if number != last + 1:
            yield Violation("nothing lost", f"the record of round {number} follows round {last}")
        if number not in digests:
            yield Violation("nothing lost", f"round {number} has no checkpoint")
        last = number
    for line in evidence.lines_without_record:
        yield Violation("nothing lost", f"no record agrees with the printed line '{line}'")
    received = {
        (entry["model_round"], entry["client"], entry["digest"])
        for entry in evidence.clients
        if "digest" in entry
    }
    for number, client, digest in sorted(received):
        if digests.get(number) != digest:
            text = f"round {number}: the model that {client} received is not in the history"
            yield Violation("nothing lost", text)


def check_progress(evidence: SoakRecords) -> Iterator[Violation]:
    """Checks that the soak did its work, and that only faults ended a server or native client."""
    driver, planned = evidence.driver, evidence.settings["faults"]
    for entry in filter_events(driver, "gave_up"):
        yield Violation("progress", f"the driver gave up: {entry['reason']}")
    faults = filter_events(driver, "fault")
    if len(faults) != planned:
        yield Violation("progress", f"{len(faults)} of {planned} faults were injected")
    if planned >= FAULTS_FOR_EVERY_PHASE:
        for phase in (phase for phase in PHASES if not filter_events(faults, "fault", phase=phase)):
            yield Violation("progress", f"no fault landed in the {phase} phase")
    if len(evidence.committed) * MAX_FAULTS_PER_COMMIT < planned:
        yield Violation("progress", f"only {len(evidence.committed)} rounds committed")
    for name in workload.CLIENTS:
        if not any(name in record["accepted"] for record in evidence.committed):
            yield Violation("progress", f"no update of {name} was ever used")

    stopping = min(
        (entry["time"] for entry in filter_events(driver, "stopping")), default=float("inf")
    )
    for entry in filter_events(driver, "exit"):
        is_good_end = entry["status"] == 0 and entry["time"] > stopping
        if not is_good_end and entry["host"] not in workload.FLOWER_CLIENTS:
            yield Violation("progress", f"{entry['host']} exited with status {entry['status']}")


def check(evidence: SoakRecords) -> list[Violation]:
    digests = _stored_digests(evidence)
    return [
        *check_deadlines(evidence),
        *check_updates(evidence, digests),
        *check_history(evidence, digests),
        *check_replay(evidence),
        *check_progress(evidence),
    ]


def main(folder: Path) -> int:
    evidence = SoakRecords(folder)
    violations = check(evidence)
    print_report(evidence, violations)
    return 1 if violations else 0


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    sys.exit(main(Path(sys.argv[1])))
