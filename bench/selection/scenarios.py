"""Runs the simulated fleet, and computes figures from its accuracy curves."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
import perceptron
from devices import DEVICES, make_devices, split_data
from numpy.typing import NDArray
from recorder import TEST_INTERVAL, Recorder

import fedagg

RUN_SECONDS = 3 * 3600
TARGET_ACCURACY = 0.80
SEEDS = (1, 2, 3)
ASYNCHRONOUS = "asynchronous"  # It takes the place of a policy.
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

    @property
    def keywords(self) -> dict[str, Any]:
        """Both kinds of round have 13 clients at work, and take 10 updates."""
        if self.policy == ASYNCHRONOUS:
            return {"concurrency": 13}
        return {"select": self.policy, "fair_share": self.share, "over_select": 1.3}

    def run(self, seed: int) -> NDArray[np.float64]:
        logging.getLogger("fedagg").setLevel(logging.ERROR)  # Drop-outs are expected.
        random = np.random.default_rng(seed)
        devices = make_devices(random)
        parts = split_data(perceptron.load()[0][1], devices, self.fleet == "rare", random)
        model = perceptron.untrained()
        recorder = Recorder(model)
        fedagg.simulate(
            lambda index: perceptron.Client(parts[index], index),
            DEVICES,
            fleet=devices,
            duration=RUN_SECONDS,
            seed=seed,
            clients_per_round=10,
            round_timeout=120,
            max_failed_rounds=10,
            initial_model=model,
            evaluate_every=0,
            evaluate=recorder.evaluate,
            on_round=recorder.on_round,
            progress=False,
            **self.keywords,
        )
        return np.array(recorder.rows[: RUN_SECONDS // TEST_INTERVAL])


def minutes_to_target(curves: Curves) -> float:
    """Returns the mean over the seeds. It is infinite if any seed never reaches the target."""
    times = np.where(curves[..., ACCURACY] >= TARGET_ACCURACY, curves[..., SECONDS], np.inf)
    return float(times.min(axis=1).mean() / 60)


def final_mean(curves: Curves, column: int) -> float:
    """Returns the mean over the seeds and over the last tenth of the time.

    A single round is too noisy: its accuracy varies by a percentage point.
    """
    return float(curves[:, -curves.shape[1] // 10 :, column].mean())
