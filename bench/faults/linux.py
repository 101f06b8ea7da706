"""The system calls that Python 3.11 lacks."""

import ctypes
import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

IN_MODIFY, IN_MOVED_TO, IN_CREATE = 0x2, 0x80, 0x100
_CLONE_NEWNET = 0x40000000
_INOTIFY_EVENT = struct.Struct("iIII")
_LIBC = ctypes.CDLL(None, use_errno=True)


def _call(function: str, *arguments: int | bytes) -> int:
    result: int = getattr(_LIBC, function)(*arguments)
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")
    return result


def enter_new_network_namespace() -> int:
    """Returns a file descriptor for the namespace. The descriptor keeps the namespace alive."""
    _call("unshare", _CLONE_NEWNET)
    return os.open("/proc/thread-self/ns/net", os.O_RDONLY)


def enter_network_namespace(descriptor: int) -> None:
    _call("setns", descriptor, _CLONE_NEWNET)


class FolderWatch:
    """Watches folders for changes to their files, through inotify."""

    def __init__(self, masks: dict[Path, int]) -> None:
        self._descriptor = _call("inotify_init1", os.O_NONBLOCK | os.O_CLOEXEC)
        for folder, mask in masks.items():
            _call("inotify_add_watch", self._descriptor, bytes(folder), mask)

    def fileno(self) -> int:
        return self._descriptor

    def changes(self) -> Iterator[tuple[int, str]]:
        """Yields the mask and file name of each change since the last call. It does not block."""
        with suppress(BlockingIOError):
            data = os.read(self._descriptor, 1 << 16)
            while data:
                _, mask, _, length = _INOTIFY_EVENT.unpack_from(data)
                end = _INOTIFY_EVENT.size + length
                yield mask, data[_INOTIFY_EVENT.size : end].rstrip(b"\0").decode()
                data = data[end:]
