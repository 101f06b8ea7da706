"""Times PyTorch on rows that are already stacked on a device, with no validation. Prints JSON."""

import argparse
import json
import time
from collections.abc import Callable
from typing import Any

import torch

Rule = Callable[[Any, int], Any]


def trimmed_mean(rows: Any, f: int) -> Any:
    return rows.sort(dim=0).values[f : len(rows) - f].mean(dim=0)


def median_by_selection(rows: Any, _: int) -> Any:
    n = len(rows)
    middles = [rows.kthvalue(rank, dim=0).values for rank in {(n + 1) // 2, n // 2 + 1}]
    return sum(middles) / len(middles)


def krum(rows: Any, f: int) -> Any:
    """Centred on a row, since products about zero would cancel."""
    centred = rows - rows[-1]
    gram = centred @ centred.T
    distances = gram.diag()[:, None] + gram.diag()[None, :] - 2 * gram
    return rows[distances.sort().values[:, : len(rows) - f - 1].sum(dim=1).argmin()].clone()


# The fastest of each rule's ways counts.
WAYS: dict[str, list[Rule]] = {
    "fedavg": [
        lambda rows, _: rows.mean(dim=0),
        lambda rows, _: rows.new_full((len(rows),), 1 / len(rows)) @ rows,
    ],
    "median": [lambda rows, _: trimmed_mean(rows, (len(rows) - 1) // 2), median_by_selection],
    "trimmed-mean": [trimmed_mean],
    "krum": [krum],
}


def seconds(way: Rule, rows: Any, f: int) -> float:
    times = []
    for _ in range(4):
        start = time.perf_counter()
        way(rows, f)
        if rows.is_cuda:
            torch.cuda.synchronize(rows.device)
        times.append(time.perf_counter() - start)
    return min(times[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device")
    for name in ("clients", "size", "byzantine"):
        parser.add_argument(name, type=int)
    arguments = parser.parse_args()
    if arguments.device != "cpu" and not torch.cuda.is_available():
        print(json.dumps({"version": torch.__version__}))
        return
    rows = torch.rand(arguments.clients, arguments.size, device=arguments.device)
    best = {
        rule: min(seconds(way, rows, arguments.byzantine) for way in ways)
        for rule, ways in WAYS.items()
    }
    print(json.dumps({"version": torch.__version__, "seconds": best}))


if __name__ == "__main__":
    main()
