"""The list of faults, which follows from the seed alone."""

import random
from dataclasses import dataclass

from workload import CLIENTS, KEEPALIVE, SERVER, STALL_TIMEOUT

KINDS = ("kill", "freeze", "cut")
PHASES = ("download", "fit", "upload", "aggregation", "commit", "evaluation", "record")
SERVER_SHARE = 0.2

# A short fault ends before any timeout, and a long one outlasts them all. A medium one races them.
LENGTHS = {
    "short": (0.05, 0.6 * STALL_TIMEOUT),
    "medium": (0.6 * STALL_TIMEOUT, 3 * KEEPALIVE),
    "long": (3.1 * KEEPALIVE, 4 * KEEPALIVE),
}
LENGTH_WEIGHTS = (75, 10, 15)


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
    """Until the target is restarted, continued or reconnected."""


def make_schedule(seed: int, count: int) -> list[Fault]:
    """For the server and for the clients, each kind meets each phase once before any pair repeats.
    A shorter schedule is the start of a longer one."""
    draw = random.Random(seed)
    pairs = [(kind, phase) for kind in KINDS for phase in PHASES]
    unused: dict[bool, list[tuple[str, str]]] = {True: [], False: []}
    faults = []
    for number in range(count):
        on_server = draw.random() < SERVER_SHARE
        unused[on_server] = unused[on_server] or draw.sample(pairs, len(pairs))
        kind, phase = unused[on_server].pop()
        target = SERVER if on_server else draw.choice(CLIENTS)
        [length] = draw.choices(list(LENGTHS), LENGTH_WEIGHTS)
        progress, seconds = draw.uniform(0, 0.8), draw.uniform(*LENGTHS[length])
        faults.append(Fault(number, kind, target, phase, progress, length, seconds))
    return faults
