"""The manual's chart: accuracy against virtual time, a panel for each simulated fleet."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from scenarios import ACCURACY, SECONDS, TARGET_ACCURACY, Curves, Scenario

TITLES = {"mixed": "Data unrelated to speed", "rare": "Only slow clients hold two classes"}
COLOURS = {
    "random": "#6b7280",
    "strongest": "#ca8a04",
    "speed": "#0b57d0",
    "oort": "#c2410c",
    "asynchronous": "#15803d",
}
DASHES = {0: "-", 0.1: "--", 0.3: ":"}
SMOOTHING = 4  # The number of evaluations that are averaged for one point.


def draw(results: dict[Scenario, Curves], path: Path) -> None:
    figure = Figure(figsize=(9, 4.2), layout="constrained")
    panels = dict(zip(TITLES, figure.subplots(ncols=len(TITLES), sharey=True), strict=True))
    lines = {}
    for scenario, curves in results.items():
        points = curves.mean(axis=0).reshape(-1, SMOOTHING, curves.shape[-1]).mean(axis=1)
        (lines[scenario.label],) = panels[scenario.fleet].plot(
            points[:, SECONDS] / 60,
            points[:, ACCURACY] * 100,
            DASHES[scenario.share],
            color=COLOURS[scenario.policy],
            linewidth=1.3,
        )
    for fleet, axes in panels.items():
        axes.axhline(TARGET_ACCURACY * 100, color="#d1d5db", zorder=0)
        axes.set(xlabel="Virtual minutes", xlim=(0, 180), ylim=(60, 88))
        axes.set_title(TITLES[fleet], loc="left")
        axes.spines[["top", "right"]].set_visible(False)
    panels["mixed"].set_ylabel("Test accuracy, %")
    figure.suptitle("A simulated fleet of 200 clients, with real Fashion-MNIST training")
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=4, frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "fedagg"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
