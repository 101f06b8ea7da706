"""Reads the CSV of `ncu --csv --page raw --print-units base`, and makes a table of its kernels."""

import csv
import re
from collections.abc import Mapping, Sequence

from tables import milliseconds, table

Launch = Mapping[str, str]  # The text of each metric, by the metric's name.

NAME = "Kernel Name"
NANOSECONDS = "gpu__time_duration.sum"

# Maps a column's heading to its metric, for the columns that show a single metric.
COLUMNS = {
    "DRAM %": "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed",
    "Memory %": "gpu__compute_memory_throughput.avg.pct_of_peak_sustained_elapsed",
    "Compute %": "sm__throughput.avg.pct_of_peak_sustained_elapsed",
    "Occupancy %": "sm__warps_active.avg.pct_of_peak_sustained_active",
    "Registers": "launch__registers_per_thread",
    "Bank conflicts": "l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum",
    "Shared wavefronts": "l1tex__data_pipe_lsu_wavefronts_mem_shared.sum",
}
STALL = re.compile(r"smsp__average_warps_issue_stalled_(\w+)_per_issue_active\.ratio")
# A launch is large if it takes at least this share of the longest launch's time.
MIN_SHARE_OF_LONGEST = 0.05


def parse(text: str) -> list[Launch]:
    """Skips ncu's own messages, and the row of units that follows the header."""
    rows = csv.DictReader(line for line in text.splitlines() if line.startswith('"'))
    return [row for row in rows if row["ID"]]


def _number(launch: Launch, metric: str) -> float | None:
    try:
        return float(launch[metric].replace(",", ""))
    except (KeyError, ValueError):  # ncu gives "n/a" for a metric that a card lacks.
        return None


def _seconds(launch: Launch) -> float:
    return (_number(launch, NANOSECONDS) or 0) / 1e9


def _short_name(launch: Launch) -> str:
    """Keeps the function's name and its template arguments, without their namespaces."""
    name = re.sub(r"(?:<unnamed>|unnamed>|\(anonymous namespace\)|\w+)::", "", launch[NAME])
    found = re.search(r"\w+(?:<.*?>)?(?=\(|$)", name)
    return found[0] if found else name


def _main_stalls(launch: Launch) -> str:
    """Returns the three most common stall reasons, each as a share of all the warps' cycles."""
    cycles = {
        found[1]: _number(launch, metric) or 0
        for metric in launch
        if (found := STALL.fullmatch(metric))
    }
    total = sum(cycles.values())
    cycles.pop("selected", None)  # A selected warp is running.
    reasons = sorted(filter(cycles.get, cycles), key=cycles.__getitem__, reverse=True)[:3]
    return ", ".join(f"{reason} {cycles[reason] / total:.0%}" for reason in reasons) or "-"


def _row(launch: Launch) -> list[str]:
    values = (_number(launch, metric) for metric in COLUMNS.values())
    cells = ["-" if value is None else f"{value:,.0f}" for value in values]
    name = f"`{_short_name(launch)}`"
    return [name, milliseconds(_seconds(launch)), *cells, _main_stalls(launch)]


def describe(launches: Sequence[Launch]) -> str:
    """Returns a table with a row for each large launch, and one line for all the small launches."""
    threshold = MIN_SHARE_OF_LONGEST * max(map(_seconds, launches))
    large = [launch for launch in launches if _seconds(launch) >= threshold]
    small = [_seconds(launch) for launch in launches if _seconds(launch) < threshold]
    text = table(["Kernel", "ms", *COLUMNS, "Main stalls"], map(_row, large))
    return f"{text}\nSmaller launches: {len(small)}, taking {milliseconds(sum(small))} ms in all.\n"
