"""A simulated fleet with real data."""

import math

import numpy as np
from numpy.typing import NDArray

import fedagg

DEVICES = 200
CLASSES = 10
FIRST_RARE_CLASS = 8


def _reported_properties(seconds: float, random: np.random.Generator) -> dict[str, int]:
    """The reported hardware predicts the speed within a factor of 1.5.

    But 10% of the devices report no hardware, and 5% claim the best hardware.
    """
    kind = random.integers(20)
    if kind < 2:
        return {}
    speed = (10 if kind == 2 else 100 / seconds) * 1.5 ** random.uniform(-1, 1)
    return {"cpu_cores": math.ceil(speed**2)}


def make_devices(random: np.random.Generator) -> list[fedagg.Device]:
    """A fit takes from 10 to 100 s. Ties are broken by name, so the order is random."""
    return [
        fedagg.Device(
            seconds=seconds,
            jitter=0.15,
            drop_out=0.1,
            properties=_reported_properties(seconds, random),
        )
        for seconds in random.permutation(np.geomspace(10, 100, DEVICES))
    ]


def split_data(
    labels: NDArray[np.int64],
    devices: list[fedagg.Device],
    slow_hold_rare: bool,
    random: np.random.Generator,
) -> list[NDArray[np.intp]]:
    """Splits the examples into equal parts, each with its own Dirichlet(0.5) mix of classes.

    With `slow_hold_rare`, only the slowest 40% of the devices have the rare classes.
    """
    mixes = random.dirichlet([0.5] * CLASSES, DEVICES) + 1e-9
    unused = [list(random.permutation(np.flatnonzero(labels == k))) for k in range(CLASSES)]
    parts: list[list[int]] = [[] for _ in devices]

    def take_one(device: int, first_class: int) -> None:
        is_open = [k >= first_class and len(unused[k]) > 0 for k in range(CLASSES)]
        bounds = np.cumsum(mixes[device] * is_open)
        parts[device].append(unused[bounds.searchsorted(random.uniform(0, bounds[-1]))].pop())

    each = len(labels) // DEVICES
    if slow_hold_rare:
        for slow in np.argsort([device.seconds for device in devices])[DEVICES * 3 // 5 :]:
            for _ in range(each // 2):
                take_one(slow, FIRST_RARE_CLASS)
    # The devices take turns, so that a class runs out for all of them at the same time.
    for turn in range(1, each + 1):
        for device, part in enumerate(parts):
            if len(part) < turn:
                take_one(device, 0)
    return [np.array(part) for part in parts]
