"""Notices a client that keeps something between fits outside its `state`."""

import gc
import weakref
import zlib
from typing import Any

import numpy as np


def _contents(value: object) -> object:
    """Returns something that changes if a plain container is changed in place."""
    if isinstance(value, np.ndarray) and value.flags.c_contiguous and not value.dtype.hasobject:
        return zlib.crc32(value.reshape(-1).view(np.uint8).data)
    return len(value) if isinstance(value, list | dict | set) else None


class AttributeWatch:
    """Compares a client's attributes before and after a fit."""

    def __init__(self, client: Any) -> None:
        self._before = {
            name: (value, _contents(value))
            for name, value in getattr(client, "__dict__", {}).items()
        }
        self._changed: str | None = None
        self._client: weakref.ref[Any] | None = None

    def compare(self, client: Any) -> None:
        before, self._before = self._before, {}
        for name, value in getattr(client, "__dict__", {}).items():
            old = before.get(name)
            if name != "state" and (not old or old[0] is not value or old[1] != _contents(value)):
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
