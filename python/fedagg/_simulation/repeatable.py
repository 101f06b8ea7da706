"""Makes a client's work repeat exactly, whichever process does it and whatever ran before it.

That needs the same random numbers, and the same number of threads, because threads change the
order in which a sum is added.
"""

import hashlib
import random
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import Any

import numpy as np

_SIMULATING = threading.Lock()


def derive_seed(*labels: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(labels).encode(), digest_size=4).digest(), "big")


def global_generators() -> dict[str, Any]:
    """Returns the objects behind functions such as `random.gauss`, by their libraries."""
    generators = {"random": vars(random)["_inst"], "numpy": np.random.mtrand._rand}
    if torch := sys.modules.get("torch"):
        generators["torch"] = torch.default_generator
    return generators


def seed_global_generators(*labels: object) -> None:
    """Seeds the generators of `random`, NumPy, and the frameworks that have been imported."""
    seed = derive_seed(*labels)
    if keras := sys.modules.get("keras"):
        keras.utils.set_random_seed(seed)
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)
    seed_tensorflow(*labels)


def seed_tensorflow(*labels: object) -> None:
    if tensorflow := sys.modules.get("tensorflow"):
        tensorflow.random.set_seed(derive_seed(*labels))


def imported_frameworks() -> list[str]:
    return [name for name in ("torch", "tensorflow", "keras") if name in sys.modules]


@contextmanager
def using_global_generators() -> Iterator[None]:
    """Lets one simulation at a time seed the generators, and restores them after it."""
    if not _SIMULATING.acquire(blocking=False):
        raise RuntimeError(
            "another simulation is running in this process, and both would use the same global "
            "random generators: run them in separate processes"
        )
    try:
        with restoring_global_generators():
            yield
    finally:
        _SIMULATING.release()


@contextmanager
def restoring_global_generators() -> Iterator[None]:
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_rng_state, torch.get_rng_state())
            if torch.cuda.is_initialized():
                stack.callback(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all())
        yield


@lru_cache(maxsize=1)
def _thread_pools(imported_modules: int) -> Any:
    """Finding the libraries is slow, so it is repeated only after an import."""
    import threadpoolctl

    return threadpoolctl.ThreadpoolController()


@contextmanager
def limiting_threads(threads: int) -> Iterator[None]:
    with ExitStack() as stack:
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(threads)
        stack.enter_context(_thread_pools(len(sys.modules)).limit(limits=threads))
        yield
