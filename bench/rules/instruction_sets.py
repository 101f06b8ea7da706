"""Runs fedagg's kernels with an instruction set that is not the processor's best.

The package has no setting for this. Its kernels are chosen by Highway's shared library, so this
calls that library directly.
"""

import ctypes
import platform
from collections.abc import Callable
from typing import TypeVar

_T = TypeVar("_T")

_BITS = {"AVX-512": 1 << 8, "AVX2": 1 << 9}  # In Highway, a better set has a lower bit.
_HIGHWAY = ctypes.CDLL("libhwy.so.1")
_supported_targets = _HIGHWAY["_ZN3hwy16SupportedTargetsEv"]
_supported_targets.restype = ctypes.c_int64
_disable_targets = _HIGHWAY["_ZN3hwy14DisableTargetsEl"]
_disable_targets.argtypes = [ctypes.c_int64]


def available() -> list[str]:
    """Returns the names, best first. An empty name stands for a processor that has none of them."""
    supported = _supported_targets() if platform.machine() == "x86_64" else 0
    return [name for name, bit in _BITS.items() if supported & bit] or [""]


def run_with(name: str, work: Callable[[], _T]) -> _T:
    _disable_targets(_BITS[name] - 1 if name else 0)
    try:
        return work()
    finally:
        _disable_targets(0)
