"""The README's chart: a row of dots per rule, on a logarithmic axis."""

from pathlib import Path

import matplotlib
from implementations import HAND_WRITTEN, OURS
from matplotlib.figure import Figure

STYLES = {
    OURS: ("#0b57d0", "o"),
    f"{OURS}, AVX-512": ("#0b57d0", "o"),
    f"{OURS}, AVX2": ("#60a5fa", "P"),
    HAND_WRITTEN: ("#6b7280", "D"),
    "ByzFL": ("#c2410c", "s"),
    "Flower": ("#ca8a04", "^"),
    "NVFlare": ("#4d7c0f", "v"),
}


def _label(seconds: float) -> str:
    return f"{seconds * 1e3:.0f} ms" if seconds < 1 else f"{seconds:.3g} s"


def draw(results: dict[str, dict[str, float]], title: str, path: Path) -> None:
    figure = Figure(figsize=(8, 1.3 + 0.42 * len(results)), layout="constrained")
    axes = figure.subplots()
    for row, times in enumerate(results.values()):
        fastest, slowest = min(times.values()), max(times.values())
        axes.hlines(row, fastest, slowest, color="#d1d5db", zorder=1)
        for seconds, offset, side in ((fastest, -8, "right"), (slowest, 8, "left")):
            axes.annotate(
                _label(seconds),
                (seconds, row),
                (offset, 0),
                textcoords="offset points",
                ha=side,
                va="center",
            )
    for source, (colour, marker) in STYLES.items():
        points = [
            (times[source], row) for row, times in enumerate(results.values()) if source in times
        ]
        if points:
            axes.scatter(
                *zip(*points, strict=True), s=55, color=colour, marker=marker, label=source
            )

    axes.set_xscale("log")
    axes.margins(x=0.14, y=0.08)
    axes.xaxis.set_major_formatter(lambda seconds, _: _label(seconds))
    axes.set_yticks(range(len(results)), list(results))
    axes.invert_yaxis()
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "left", "right"]].set_visible(False)
    axes.set_title(f"Time to aggregate {title}", loc="left")
    spacing = {"columnspacing": 1, "handletextpad": 0}
    figure.legend(loc="outside lower center", ncols=len(STYLES), frameon=False, **spacing)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "fedagg"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
