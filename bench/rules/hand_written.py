"""The fastest NumPy and PyTorch versions of the rules that we could write.

They are tiled for the cache, use every core, and do no validation.
"""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

Array = NDArray[Any]
Result = TypeVar("Result")

TILE = 4096  # The columns in a tile. A tile of 32 rows and one copy of it fit in the L2 cache.


def per_tile(rows: Array, work: Callable[[Array], Result]) -> list[Result]:
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return list(
            pool.map(
                lambda start: work(rows[:, start : start + TILE]), range(0, rows.shape[1], TILE)
            )
        )


def sorted_columns(tile: Array) -> Array:
    """Transposes the tile before sorting, because NumPy's SIMD sort needs contiguous columns."""
    columns = np.ascontiguousarray(tile.T)
    columns.sort()
    return columns


def combine(rows: Array, weights: Array) -> Array:
    result: Array = (weights / weights.sum()).astype(rows.dtype) @ rows
    return result


def trim_by_sort(rows: Array, per_side: int) -> Array:
    kept = np.zeros(len(rows), rows.dtype)
    kept[per_side : len(rows) - per_side] = 1 / (len(rows) - 2 * per_side)
    return np.concatenate(per_tile(rows, lambda tile: sorted_columns(tile) @ kept))


def comparators(n: int) -> Iterator[tuple[int, int]]:
    """Batcher's odd-even merge sort."""
    for run in (1 << power for power in range((n - 1).bit_length())):
        for gap in (run >> power for power in range(run.bit_length())):
            for start in range(gap % run, n - gap, 2 * gap):
                for low in range(start, min(start + gap, n - gap)):
                    if low // (2 * run) == (low + gap) // (2 * run):
                        yield low, low + gap


def trim_by_network(rows: Array, per_side: int) -> Array:
    """Uses one thread, because these NumPy calls are too short to release the GIL for long."""
    network = list(comparators(len(rows)))
    means = []
    for start in range(0, rows.shape[1], TILE):
        ranks = list(rows[:, start : start + TILE].copy())
        spare = np.empty_like(ranks[0])
        for low, high in network:
            np.minimum(ranks[low], ranks[high], out=spare)
            np.maximum(ranks[low], ranks[high], out=ranks[high])
            ranks[low], spare = spare, ranks[low]
        means.append(np.mean(ranks[per_side : len(rows) - per_side], axis=0))
    return np.concatenate(means)


def gram_numpy(rows: Array) -> Array:
    """Subtracts the last row first, because float32 products of whole models lose precision."""

    def product(tile: Array) -> Array:
        centred = tile - tile[-1]
        result: Array = centred @ centred.T
        return result

    return np.asarray(np.sum(per_tile(rows, product), axis=0, dtype=np.float64))


def gram_torch(rows: Array) -> Array:
    total = torch.zeros(len(rows), len(rows), dtype=torch.float64)
    for tile in torch.from_numpy(rows).split(2 * TILE, dim=1):
        centred = tile - tile[-1]
        total += centred @ centred.T
    result: Array = total.numpy()
    return result


def distances(gram: Array) -> Array:
    result: Array = np.diag(gram)[:, None] + np.diag(gram) - 2 * gram
    return result


def krum_scores(squares: Array, f: int) -> Array:
    result: Array = np.sort(squares)[:, 1 : max(len(squares) - f - 1, 2)].sum(1)
    return result


def krum(rows: Array, f: int, gram: Array) -> Array:
    result: Array = rows[krum_scores(distances(gram), f).argmin()].copy()
    return result


def multi_krum(rows: Array, f: int, gram: Array) -> Array:
    weights = np.zeros(len(rows))
    weights[krum_scores(distances(gram), f).argsort()[: len(rows) - f]] = 1
    return combine(rows, weights)


def geometric_median(rows: Array, f: int, gram: Array) -> Array:
    shares = np.full(len(rows), 1 / len(rows))
    for _ in range(100):
        shares = 1 / np.sqrt(
            np.maximum(np.diag(gram) - 2 * gram @ shares + shares @ gram @ shares, 1e-12)
        )
        shares /= shares.sum()
    return combine(rows, shares)


def bulyan(rows: Array, f: int, gram: Array) -> Array:
    squares, left = distances(gram), list(range(len(rows)))
    chosen = [
        left.pop(int(krum_scores(squares[np.ix_(left, left)], f).argmin()))
        for _ in range(len(rows) - 2 * f)
    ]
    count = len(chosen) - 2 * f

    def nearest_median(tile: Array) -> Array:
        ranks = np.ascontiguousarray(sorted_columns(tile[chosen]).T)
        twice_median = ranks[(len(ranks) - 1) // 2] + ranks[len(ranks) // 2]
        first = (ranks[count:] + ranks[:-count] < twice_median).sum(0)
        mean: Array = np.take_along_axis(ranks, first + np.arange(count)[:, None], 0).mean(0)
        return mean

    return np.concatenate(per_tile(rows, nearest_median))
