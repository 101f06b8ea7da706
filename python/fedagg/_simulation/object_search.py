"""Searches the objects that a client holds, at any depth."""

import functools
import types
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from fedagg._simulation.library_types import package_of

CONTAINERS = (list, tuple, deque, dict)

_PLAIN_CONTAINERS = {list, tuple, set, dict, OrderedDict}
_NOT_SEARCHED = (str, bytes, int, float, types.NoneType, np.ndarray, type, types.ModuleType)
# The objects of these packages refer to much of the process, and hold nothing of a client's.
_PACKAGES_NOT_SEARCHED = {"logging", "threading", "ray", "tensorflow", "jax", "jaxlib"}

# If the first entries of what looks like a data set hold nothing, the others are skipped.
_LONG_CONTAINER = 64
_FIRST_ENTRIES = 8
_MAX_DEPTH = 100


def search_client(client: Any, is_wanted: Callable[[Any], bool]) -> dict[str, Any]:
    """Returns the wanted values by their paths, such as "self.loaders[0].generator".

    It looks neither into a wanted value nor into the attribute `state`.
    """
    searcher = _Searcher(client, is_wanted)
    for name, attribute in _attributes(client):
        if name != "state":
            searcher.visit(attribute, "self", f".{name}", 0)
    return searcher.found


def search_value(value: Any, is_wanted: Callable[[Any], bool]) -> dict[str, Any]:
    """Like search_client, but the value itself may be wanted. Its path is empty."""
    searcher = _Searcher(None, is_wanted)
    searcher.visit(value, "", "", 0)
    return searcher.found


class _Searcher:
    def __init__(self, client: Any, is_wanted: Callable[[Any], bool]) -> None:
        self.found: dict[str, Any] = {}
        self._is_wanted = is_wanted
        self._visited = {id(client): client}  # The objects are kept, so that no id is used again.

    def visit(self, value: Any, parent: str, step: str | int, depth: int) -> None:
        kind: type = type(value)
        if self._is_wanted(value):
            self.found[_extend(parent, step)] = value
        elif kind in _PLAIN_CONTAINERS and not value:
            return  # This saves time, because a PyTorch layer has a dozen empty containers.
        elif _is_searched(kind) and id(value) not in self._visited and depth < _MAX_DEPTH:
            self._visited[id(value)] = value
            path = _extend(parent, step)
            for name, attribute in _attributes(value):
                self.visit(attribute, path, f".{name}", depth + 1)
            if issubclass(kind, CONTAINERS):
                self._visit_entries(value, path, depth + 1)

    def _visit_entries(self, container: Any, path: str, depth: int) -> None:
        found_before = len(self.found)
        for position, (step, entry) in enumerate(_entries(container)):
            may_stop = position == _FIRST_ENTRIES and len(self.found) == found_before
            if may_stop and _looks_like_data(container):
                return
            self.visit(entry, path, step, depth)


def _looks_like_data(container: Any) -> bool:
    """A long dict with values of several types is more likely to be a configuration."""
    if len(container) <= _LONG_CONTAINER:
        return type(container) is list and set(map(type, container)) <= {int, float}
    return not isinstance(container, dict) or len(set(map(type, container.values()))) == 1


def _extend(path: str, step: str | int) -> str:
    return f"{path}[{step}]" if isinstance(step, int) else path + step


@functools.lru_cache(maxsize=1024)
def _is_searched(kind: type) -> bool:
    return not issubclass(kind, _NOT_SEARCHED) and package_of(kind) not in _PACKAGES_NOT_SEARCHED


@functools.lru_cache(maxsize=1024)
def _slots(kind: type) -> list[types.MemberDescriptorType]:
    bases = [vars(base) for base in kind.__mro__ if "__slots__" in vars(base)]
    members = [member for base in bases for member in base.values()]
    return [member for member in members if isinstance(member, types.MemberDescriptorType)]


def _entries(container: Any) -> Iterator[tuple[str | int, Any]]:
    """A key that is no string is named by its position, because its text may hold an address."""
    if not isinstance(container, dict):
        yield from enumerate(container)
        return
    for position, (key, entry) in enumerate(container.items()):
        yield f"[{key!r}]" if isinstance(key, str) else position, entry


def _attributes(value: Any) -> list[tuple[str, Any]]:
    """Reads what the object stores. It calls no property and no __getattr__."""
    kind: type = type(value)
    attributes: list[tuple[str, Any]] = []
    if kind.__dictoffset__:
        attributes += object.__getattribute__(value, "__dict__").items()
    for slot in _slots(kind):
        with suppress(AttributeError):  # The slot has no value.
            attributes.append((slot.__name__, slot.__get__(value)))
    if kind is types.FunctionType:
        attributes.append(("__defaults__", value.__defaults__))
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            with suppress(ValueError):  # The variable has no value.
                attributes.append((name, cell.cell_contents))
    elif kind is types.MethodType or kind is types.BuiltinMethodType:
        attributes.append(("__self__", value.__self__))
    elif kind is functools.partial:
        attributes += ("func", value.func), ("args", value.args), ("keywords", value.keywords)
    return attributes
