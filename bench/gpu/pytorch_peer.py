"""Times PyTorch on rows that are already stacked on a device, with no validation.

Prints a line of JSON for each number of updates, or nothing if PyTorch cannot use the device.
"""

import argparse
import json
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from timing import best_seconds

Form = Callable[[Any, int], Any]


def trimmed_mean(rows: Any, f: int) -> Any:
    return rows.sort(dim=0).values[f : len(rows) - f].mean(dim=0)


def median_by_selection(rows: Any, _: int) -> Any:
    n = len(rows)
    middles = [rows.kthvalue(rank, dim=0).values for rank in {(n + 1) // 2, n // 2 + 1}]
    return sum(middles) / len(middles)


def squared_distances(rows: Any) -> Any:
    """This is inexact in float32 if the rows are much nearer to each other than to zero."""
    gram = rows @ rows.T
    return gram.diag()[:, None] + gram.diag()[None, :] - 2 * gram


def krum(rows: Any, f: int, distances: Any) -> Any:
    return rows[distances.sort().values[:, : len(rows) - f - 1].sum(dim=1).argmin()].clone()


FORMS: dict[str, dict[str, Form]] = {
    "fedavg": {
        "mean": lambda rows, _: rows.mean(dim=0),
        "matmul": lambda rows, _: rows.new_full((len(rows),), 1 / len(rows)) @ rows,
    },
    "median": {
        "sort": lambda rows, _: trimmed_mean(rows, (len(rows) - 1) // 2),
        "kthvalue": median_by_selection,
    },
    "trimmed-mean": {"sort": trimmed_mean},
    "krum": {
        "inexact matmul": lambda rows, f: krum(rows, f, squared_distances(rows)),
        "inexact cdist": lambda rows, f: krum(rows, f, torch.cdist(rows, rows).square()),
        "centred matmul": lambda rows, f: krum(rows, f, squared_distances(rows - rows[-1])),
    },
}


def time_forms(rule: str, rows: Any) -> dict[str, float]:
    """Times each form of the rule, and skips a form that runs out of memory.

    The forms that sort need several copies of the rows.
    """
    f = (len(rows) - 3) // 4  # This is also the default of `fedagg bench`.
    synchronize = partial(torch.cuda.synchronize, rows.device) if rows.is_cuda else lambda: None
    seconds = {}
    for name, form in FORMS[rule].items():
        try:
            seconds[name] = best_seconds(partial(form, rows, f), synchronize)
        except torch.cuda.OutOfMemoryError:
            print(f"{rule} by {name} ran out of memory at n = {len(rows)}", file=sys.stderr)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device")
    parser.add_argument("size", type=int)
    parser.add_argument("rounds", nargs="+", metavar="CLIENTS:RULE,...")
    arguments = parser.parse_args()
    if arguments.device != "cpu" and not torch.cuda.is_available():
        return
    for clients, rules in (text.split(":") for text in arguments.rounds):
        rows = torch.rand(int(clients), arguments.size, device=arguments.device)
        seconds = {rule: time_forms(rule, rows) for rule in rules.split(",")}
        print(json.dumps({"clients": int(clients), "seconds": seconds}), flush=True)
        del rows


if __name__ == "__main__":
    main()
