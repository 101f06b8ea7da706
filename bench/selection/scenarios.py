"""Runs the simulated fleet, and computes figures from its accuracy curves."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

TARGET_ACCURACY = 0.80
SEEDS = (1, 2, 3)
SECONDS, ROUNDS, ACCURACY, RARE_ACCURACY, RESERVED = range(5)

# The indices are the seed, the point in time, and one of the columns above.
Curves = NDArray[np.float64]


@dataclass(frozen=True)
class Scenario:
    fleet: str
    policy: str
    share: float = 0

    @property
    def label(self) -> str:
        return f"{self.policy}, {self.share:.0%} share" if self.share else self.policy

    def run(self, program: Path, seed: int) -> NDArray[np.float64]:
        command = [str(program), self.policy, str(self.share), self.fleet, str(seed)]
        return np.loadtxt(subprocess.check_output(command, text=True).splitlines())


def minutes_to_target(curves: Curves) -> float:
    """Returns the mean over the seeds. It is infinite if any seed never reaches the target."""
    times = np.where(curves[..., ACCURACY] >= TARGET_ACCURACY, curves[..., SECONDS], np.inf)
    return float(times.min(axis=1).mean() / 60)


def final_mean(curves: Curves, column: int) -> float:
    """Returns the mean over the seeds and over the last tenth of the time.

    A single round is too noisy: its accuracy varies by a percentage point.
    """
    return float(curves[:, -curves.shape[1] // 10 :, column].mean())
