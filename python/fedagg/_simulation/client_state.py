"""What a simulated client keeps from one task to the next. An attack keeps the same.

That is its attribute `state`, and the positions of the random generators that it holds. A generator
that started again with each task would give every round the same batches or the same dropout.
"""

import inspect
import pickle
from typing import Any, NamedTuple

from fedagg._simulation import pickling
from fedagg._simulation.generators import Generators, find_generators


class SavedState(NamedTuple):
    pickled: bytes
    is_trusted: bool  # False for a run folder's bytes, unless the user has allowed any pickle.


def save(client: Any, generators: Generators) -> bytes | None:
    """Returns None if there is nothing to keep.

    `generators` must have been found before the task, because the next client has those paths.
    """
    now = find_generators(client) if generators else {}  # The task may have replaced a generator.
    saved = {path: now.get(path, first).get_state() for path, first in generators.items()}
    if hasattr(client, "state") and not inspect.isroutine(client.state):
        saved["state"] = client.state
    return pickling.dumps(saved) if saved else None


def restore(client: Any, generators: Generators, state: SavedState) -> list[str]:
    """Returns the paths of the saved generators that the client does not have."""
    saved = (pickle.loads if state.is_trusted else pickling.load_plain_data)(state.pickled)
    if "state" in saved:
        client.state = saved.pop("state")
    for path in saved.keys() & generators.keys():
        generators[path].set_state(saved[path])
    return [path for path in saved if path not in generators]
