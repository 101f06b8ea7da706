"""The updates that the soak's clients compute, and the soak's timeouts.

An update is a function of the client's name, the round, and every byte of the received model. Its
values are integers below 2^16, and the weights of a round add up to less than 2^8. So a weighted
sum is exact in float64, and the mean never lies halfway between two float32 values. A correct mean
therefore has the same bytes for any order of addition, and the replay needs no tolerance.
"""

import hashlib
import random

import numpy as np
from numpy.typing import NDArray

Model = NDArray[np.float32]

SERVER = "server"
FLOWER_CLIENTS = ("flower-1", "flower-2", "flower-3")
NATIVE_CLIENTS = ("native-1", "native-2", "native-3")
CLIENTS = FLOWER_CLIENTS + NATIVE_CLIENTS
ROLES = (SERVER, "flower", "native")
MIN_CLIENTS = 3

MODEL_VALUES = 1 << 19
MODEL_BYTES = 4 * MODEL_VALUES

# These times are in seconds. The server drops a silent Flower client within 3 * KEEPALIVE.
ROUND_TIMEOUT = 2.0
STALL_TIMEOUT = 1.0
KEEPALIVE = 1.0
FIT_SECONDS = 0.1
EVALUATE_SECONDS = 0.05
SLOW_FIT_SHARE = 0.015


def role_of(host: str) -> str:
    return host.partition("-")[0]


def digest(model: Model) -> str:
    return hashlib.sha256(model.data).hexdigest()[:24]


def update(name: str, round_number: int, model_digest: str, size: int) -> Model:
    seed = random.Random(f"{name} {round_number} {model_digest}").getrandbits(128)
    return np.random.default_rng(seed).integers(1, 1 << 16, size, np.uint16).astype(np.float32)


def weight(name: str, round_number: int) -> int:
    return random.Random(f"weight {name} {round_number}").randint(1, 255 // len(CLIENTS))


def fit_seconds(name: str, round_number: int) -> float:
    """Returns how long a fit takes. A few fits take longer than the round.

    Those clients still answer pings, so only the deadline ends the server's wait. Their stale
    updates arrive during a later round.
    """
    rng = random.Random(f"seconds {name} {round_number}")
    return ROUND_TIMEOUT * rng.uniform(1, 2.2) if rng.random() < SLOW_FIT_SHARE else FIT_SECONDS
