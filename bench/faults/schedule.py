"""The schedule of faults, which depends only on the seed."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from workload import CLIENTS, KEEPALIVE, ROLES, SERVER, STALL_TIMEOUT, role_of

T = TypeVar("T")

KINDS = ("kill", "freeze", "cut")
PHASES = ("download", "fit", "upload", "aggregation", "commit", "evaluation", "record")

# A short fault ends before any timeout. A long fault outlasts all timeouts. A medium fault ends at
# about the same time as the timeouts.
LENGTHS = {
    "short": (0.05, 0.6 * STALL_TIMEOUT),
    "medium": (0.6 * STALL_TIMEOUT, 3 * KEEPALIVE),
    "long": (3.1 * KEEPALIVE, 3.6 * KEEPALIVE),
}
LENGTH_MIX = 15 * ["short"] + 2 * ["medium"] + 3 * ["long"]


@dataclass(frozen=True)
class Fault:
    number: int
    kind: str
    target: str
    aim: str
    """The phase that the fault waits for."""
    progress: float
    """How much of that phase must have passed, from 0 to 1."""
    length: str
    seconds: float
    """The time until the target is restarted, continued or reconnected."""


def _repeated_shuffles(rng: random.Random, items: Sequence[T]) -> Iterator[T]:
    while True:
        yield from rng.sample(items, len(items))


def make_schedule(seed: int, count: int) -> list[Fault]:
    """Draws without replacement, so that a short schedule is as balanced as a long schedule.

    For the server and for each kind of client, every pair of a fault's kind and a phase occurs
    before any pair repeats. With the same seed, a shorter schedule is a prefix of a longer one.
    """
    rng = random.Random(seed)
    targets = _repeated_shuffles(rng, (SERVER, *CLIENTS))
    pairs = [(kind, phase) for kind in KINDS for phase in PHASES]
    aims = {role: _repeated_shuffles(rng, pairs) for role in ROLES}
    lengths = {role: _repeated_shuffles(rng, LENGTH_MIX) for role in ROLES}
    faults = []
    for number in range(count):
        target = next(targets)
        (kind, phase), length = next(aims[role_of(target)]), next(lengths[role_of(target)])
        progress, seconds = rng.uniform(0, 0.8), rng.uniform(*LENGTHS[length])
        faults.append(Fault(number, kind, target, phase, progress, length, seconds))
    return faults
