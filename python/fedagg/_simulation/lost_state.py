"""Notices a client that relies on something that will not last until its next task."""

import gc
import sys
import weakref
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from fedagg import _tensors

_MAX_DEPTH = 4


def _leaves(value: Any, depth: int = 0) -> Iterator[Any]:
    """Yields the value, or what it holds if it is a plain container."""
    if isinstance(value, list | tuple | set | dict) and depth < _MAX_DEPTH:
        for entry in value.values() if isinstance(value, dict) else value:
            yield from _leaves(entry, depth + 1)
    else:
        yield value


def _fingerprint(leaf: Any) -> object:
    torch = sys.modules.get("torch")
    if type(leaf) is np.ndarray or (torch and type(leaf) is torch.Tensor and not leaf.is_sparse):
        values = np.asarray(_tensors.view(leaf, None).values)
        return (
            None if values.dtype.hasobject else zlib.crc32(values.reshape(-1).view(np.uint8).data)
        )
    return repr(leaf) if isinstance(leaf, int | float | str | np.generic) else id(leaf)


def _fingerprints(client: Any) -> dict[str, list[object]]:
    attributes = getattr(client, "__dict__", {})
    return {
        name: list(map(_fingerprint, _leaves(value)))
        for name, value in attributes.items()
        if name != "state"
    }


class AttributeWatch:
    """Compares a client's attributes before and after a fit."""

    def __init__(self, client: Any) -> None:
        self._before = _fingerprints(client)
        self._changed: str | None = None
        self._client: weakref.ref[Any] | None = None

    def compare(self, client: Any) -> None:
        for name, fingerprint in _fingerprints(client).items():
            if self._before.get(name) != fingerprint:
                self._changed, self._client = name, weakref.ref(client)
                return

    def lost_attribute(self, has_other_workers: bool) -> str | None:
        """Call it after you have dropped the client.

        Nothing is lost if make_client keeps its clients, and all tasks run in one process.
        """
        if self._client is None or has_other_workers:
            return self._changed
        gc.collect()
        return self._changed if self._client() is None else None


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
