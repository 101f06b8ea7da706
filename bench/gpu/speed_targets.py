"""The stage `targets`: resident times on one card, against PyTorch and against the targets."""

import importlib.util
import json
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bundle import FailedError, SkippedError, Stage
from speed import bench
from tables import milliseconds, table

TARGET_CARD = "H100"
TOO_LARGE = "do not fit this machine"  # From the message of `fedagg bench`.

# The minimum share of the copy bandwidth, by the number of updates and the rule.
MIN_SHARE = {
    32: {"fedavg": 0.85, "median": 0.7, "trimmed-mean": 0.7, "krum": 0.6},
    128: {"median": 0.5, "krum": 0.35},
}
MIN_SPEED_UP = {"median": 10, "trimmed-mean": 5, "krum": 1}  # Over PyTorch.
MAX_LAST_UPDATE_MS = {32: 5}  # By the number of updates.
MAX_TENSORS_RATIO = 1.2  # The time for a model's many tensors, divided by the time for one tensor.


@dataclass(frozen=True)
class Figure:
    """One cell of the table: a measured value and its target."""

    name: str
    form: str  # For str.format.
    value: float | None  # None if the value could not be measured.
    minimum: float | None = None
    maximum: float | None = None

    @property
    def target(self) -> float | None:
        return self.maximum if self.minimum is None else self.minimum

    @property
    def missed(self) -> bool:
        return self.value is not None and (
            (self.minimum is not None and self.value < self.minimum)
            or (self.maximum is not None and self.value > self.maximum)
        )

    def __str__(self) -> str:
        value = "-" if self.value is None else self.form.format(self.value)
        if self.target is None:
            return value
        return f"{f'**{value}**' if self.missed else value} ({self.form.format(self.target)})"


@dataclass(frozen=True)
class Row:
    clients: int
    rule: str
    timings: Mapping[str, Any]  # The rule's entry in the report of `fedagg bench --json`.
    pytorch_seconds: float | None

    def seconds(self, key: str) -> float | None:
        timing = self.timings.get(key)
        return float(timing["seconds"]) if timing else None

    def figures(self) -> list[Figure]:
        resident = self.seconds("resident")
        share = self.timings["resident"]["share"] if resident else None
        speed_up = _ratio(self.pytorch_seconds, resident)
        tensors = _ratio(self.seconds("in_tensors"), resident)
        last_ms = _ratio(self.seconds("last_update"), 1e-3)
        max_last_ms = MAX_LAST_UPDATE_MS.get(self.clients)
        return [
            Figure("share", "{:.1%}", share, minimum=MIN_SHARE[self.clients][self.rule]),
            Figure("PyTorch / ours", "{:.2f}", speed_up, minimum=MIN_SPEED_UP.get(self.rule)),
            Figure("102 tensors / one", "{:.2f}", tensors, maximum=MAX_TENSORS_RATIO),
            Figure("last update ms", "{:.2f}", last_ms, maximum=max_last_ms),
        ]


def _ratio(numerator: float | None, denominator: float | None) -> float | None:
    return numerator / denominator if numerator and denominator else None


def _labelled_figures(rows: Sequence[Row]) -> Iterator[tuple[str, Figure]]:
    for row in rows:
        for figure in row.figures():
            yield f"{row.rule} at n = {row.clients}, {figure.name}", figure


def misses(rows: Sequence[Row]) -> list[str]:
    return [
        f"{label}: {figure.form.format(figure.value)}, not {figure.form.format(figure.target)}"
        for label, figure in _labelled_figures(rows)
        if figure.missed
    ]


def judge(rows: Sequence[Row]) -> str:
    """The stage passes only if every target was measured and met."""
    if missed := misses(rows):
        raise FailedError("; ".join(missed))
    unmeasured = dict.fromkeys(
        figure.name
        for _, figure in _labelled_figures(rows)
        if figure.value is None and figure.target is not None
    )
    if unmeasured:
        raise SkippedError(f"none is missed, but figures are lacking for: {', '.join(unmeasured)}")
    return "all are met"


def _time_pytorch(stage: Stage) -> dict[str, Any]:
    """Returns the seconds by number of updates, rule and form. Any key may be absent."""
    if importlib.util.find_spec("torch") is None:
        return {}
    script = str(Path(__file__).with_name("pytorch_peer.py"))
    rounds = [f"{clients}:{','.join(rules)}" for clients, rules in MIN_SHARE.items()]
    command = [sys.executable, script, f"cuda:{stage.first_device}", str(stage.size), *rounds]
    finished = stage.attempt("pytorch.log", command, os.environ)
    try:
        finished.checked_output()
    except FailedError as error:
        print(f"PyTorch failed: {error}")
    reports = map(json.loads, finished.output.splitlines())
    return {str(report["clients"]): report["seconds"] for report in reports}


def _fastest(forms: Mapping[str, float]) -> float | None:
    return min(forms.values(), default=None)


def _targets_table(rows: Sequence[Row]) -> str:
    names = [figure.name[0].upper() + figure.name[1:] for figure in rows[0].figures()]
    cells = [
        [str(row.clients), f"`{row.rule}`", milliseconds(row.seconds("resident"))]
        + [str(figure) for figure in row.figures()]
        for row in rows
    ]
    return table(["n", "Rule", "Resident ms", *names], cells)


def _pytorch_table(pytorch: Mapping[str, Any]) -> str:
    cells = [
        [clients, f"`{rule}`", "; ".join(f"{form} {milliseconds(forms[form])}" for form in forms)]
        for clients, rules in pytorch.items()
        for rule, forms in rules.items()
    ]
    return table(["n", "Rule", "PyTorch's forms, in ms; the fastest counts"], cells)


def targets(stage: Stage) -> str:
    reports, failures = [], []
    for clients, rules in MIN_SHARE.items():
        flags = {"backend": "cuda", "devices": stage.first_device, "rule": ",".join(rules)}
        try:
            log = f"targets-{clients}.json"
            reports.append(bench(stage, log, 20, clients=clients, size=stage.size, **flags))
        except FailedError as error:  # The other size's figures are still worth printing.
            print(f"n = {clients}: {error}")
            if TOO_LARGE not in str(error):
                failures.append(error)
    if not reports:
        raise failures[0] if failures else SkippedError("the updates do not fit the host's memory")

    pytorch = _time_pytorch(stage)
    rows = [
        Row(clients, rule, timings, _fastest(pytorch.get(str(clients), {}).get(rule, {})))
        for clients, gpu in ((report["clients"], report["cuda"]) for report in reports)
        for rule, timings in gpu["rules"].items()
    ]
    gpu = reports[0]["cuda"]
    stage.publish(
        f"### Targets\n\nd = {stage.size:,}, float32. The GPU ({gpu['device']}) copies "
        f"{gpu['copy_bytes_per_second'] / 1e9:,.0f} GB/s.\nThe targets for an {TARGET_CARD} are in "
        f"brackets, and a figure that misses its target is bold.\n\n{_targets_table(rows)}"
    )
    if pytorch:
        stage.publish(_pytorch_table(pytorch))

    if failures:
        raise failures[0]
    if stage.quick or TARGET_CARD not in gpu["device"]:
        raise SkippedError(f"they are for the full size on an {TARGET_CARD}")
    verdict = judge(rows)
    if len(reports) < len(MIN_SHARE):
        raise SkippedError("none is missed, but the larger round does not fit the host's memory")
    return verdict
