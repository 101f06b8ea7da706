"""Notices a client that relies on something that will not last until its next task."""

import gc
import io
import itertools
import re
import sys
import types
import weakref
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fedagg import _tensors
from fedagg._simulation.generators import may_hold_generators
from fedagg._simulation.library_types import (
    is_instance,
    is_plain_tensor,
    is_torch_network,
    is_torch_optimizer,
    package_of,
)
from fedagg._simulation.object_search import CONTAINERS, search_client

# These limit the time that a data set costs. Only so much of a container or an array is compared.
_MAX_ENTRIES = 256
_MAX_BYTES = 1 << 24


class LostAttributes(NamedTuple):
    paths: list[str]  # The first changed value in each attribute, such as "self.sampler.position".
    is_client_kept: bool  # make_client keeps the client, so only a resumed run loses them.


class AttributeWatch:
    """Compares a client's attributes before and after a fit."""

    def __init__(self, client: Any) -> None:
        # The watch holds the values, so that the fit cannot make another value with the same id.
        self._values = search_client(client, _is_compared_whole)
        self._before = _fingerprints(client, self._values)
        self._changed: list[str] = []
        self._client: weakref.ref[Any] | None = None

    def compare(self, client: Any) -> None:
        after = _fingerprints(client, search_client(client, _is_compared_whole))
        by_attribute: dict[str, str] = {}
        for path in after | self._before:
            if self._before.get(path) != after.get(path):
                by_attribute.setdefault(re.split(r"[.\[]", path)[1], path)
        self._changed = list(by_attribute.values())
        self._values.clear()
        if type(client).__weakrefoffset__:
            self._client = weakref.ref(client)

    def lost_attributes(self, has_other_workers: bool) -> LostAttributes | None:
        """Call it after you have dropped the client."""
        if not self._changed:
            return None
        if self._client is None or has_other_workers:
            return LostAttributes(self._changed, False)
        gc.collect()
        return LostAttributes(self._changed, self._client() is not None)


def _is_compared_whole(value: Any) -> bool:
    """False for what the watch looks into: short containers and the user's or Flower's objects.

    A network gets its weights with each task, and other libraries' objects change their caches.
    """
    if isinstance(value, CONTAINERS):
        return len(value) > _MAX_ENTRIES
    kind = type(value)
    if kind is types.SimpleNamespace or package_of(kind) == "flwr":
        return False
    file = getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
    is_from_library = package_of(kind) in sys.stdlib_module_names or "-packages/" in file
    is_torch_object = is_torch_network(value) or is_torch_optimizer(value)
    return is_from_library or is_torch_object or may_hold_generators(value)


def _fingerprints(client: Any, values: dict[str, Any]) -> dict[str, object]:
    """A client that has a `state` is assumed to keep its optimisers' progress there."""
    fingerprints = {path: _fingerprint(value) for path, value in values.items()}
    if not hasattr(client, "state"):
        for path, value in values.items():
            if is_instance(value, "keras", "Model"):
                fingerprints[f"{path}.optimizer"] = _progress_of(getattr(value, "optimizer", None))
            elif progress := _progress_of(value):
                fingerprints[path] = fingerprints[path], progress
    return fingerprints


def _progress_of(optimizer: Any) -> int:
    """Returns a number that training changes, or 0 if there is no progress to lose."""
    if is_torch_optimizer(optimizer):
        return len(optimizer.state)
    if is_instance(optimizer, "torch.optim.lr_scheduler", "LRScheduler"):
        return int(getattr(optimizer, "last_epoch", 0))
    # Every optimiser of Keras has two variables: its number of steps and its rate.
    if is_instance(optimizer, "keras.optimizers", "Optimizer") and len(optimizer.variables) > 2:
        return int(optimizer.iterations.numpy())
    return 0


def _shallow_fingerprint(value: Any) -> object:
    return repr(value) if isinstance(value, int | float | str | np.generic) else id(value)


def _fingerprint(value: Any) -> object:
    if may_hold_generators(value):
        return "a generator"  # Its position is kept, so a change of it does not count.
    if isinstance(value, (*CONTAINERS, set)):
        entries = value.values() if isinstance(value, dict) else value
        return len(value), list(map(_shallow_fingerprint, itertools.islice(entries, _MAX_ENTRIES)))
    if isinstance(value, Iterator) and not isinstance(value, io.IOBase):
        return object()  # Its position cannot be read, so it always counts as changed.
    return _checksum(value) if _has_values(value) else _shallow_fingerprint(value)


def _has_values(value: Any) -> bool:
    return is_plain_tensor(value) or (type(value) is np.ndarray and not value.dtype.hasobject)


def _checksum(array: Any) -> int:
    if array.nbytes > _MAX_BYTES:
        array = array[:: array.nbytes // _MAX_BYTES]
    if not isinstance(array, np.ndarray):
        array = np.asarray(_tensors.view(array, None).values)
    return zlib.crc32(array.tobytes())
