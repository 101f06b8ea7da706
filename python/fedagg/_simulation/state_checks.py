"""Refuses a client's `state` if a copy of it would not work as the original does."""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

_MAX_DEPTH = 4


def _leaves(value: Any, depth: int = 0) -> Iterator[Any]:
    """Yields the value, or what it holds if it is a plain container."""
    if isinstance(value, list | tuple | set | dict) and depth < _MAX_DEPTH:
        for entry in value.values() if isinstance(value, dict) else value:
            yield from _leaves(entry, depth + 1)
    else:
        yield value


def check_state_is_complete(client: Any) -> None:
    """Refuses a PyTorch optimiser without its network. Its copy would train nothing."""
    if not (torch := sys.modules.get("torch")):
        return
    leaves = list(_leaves(getattr(client, "state", None)))
    networks = [leaf for leaf in leaves if isinstance(leaf, torch.nn.Module)]
    held = {*map(id, leaves), *(id(each) for net in networks for each in net.parameters())}
    for optimizer in (leaf for leaf in leaves if isinstance(leaf, torch.optim.Optimizer)):
        trained = {id(each) for group in optimizer.param_groups for each in group["params"]}
        if not trained <= held:
            raise ValueError(
                "a client's state holds an optimiser, whose copy would not train the next task's "
                "network: keep optimizer.state_dict() there, and load it in fit"
            )


def check_state_is_separate(client: Any) -> None:
    """Refuses a state that shares an object with another attribute, because its copy would not."""
    immutable = int | float | str | bytes | np.generic | None
    state = getattr(client, "state", None)
    held = {id(leaf) for leaf in _leaves(state) if not isinstance(leaf, immutable)}
    for name, value in getattr(client, "__dict__", {}).items():
        if name != "state" and id(value) in held:
            raise ValueError(
                f"self.{name} is also part of self.state, but only the state is restored for the "
                "next task: reach that object only through self.state"
            )
