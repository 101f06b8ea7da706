"""Checks the types of users' arguments. Their values are checked by the server's own C++ code."""

from collections.abc import Iterable, Mapping, Set
from numbers import Integral, Real
from typing import Any

import numpy as np

Option = bool | int | float | str


def name(what: str, value: object) -> str:
    if not isinstance(value, str):
        raise ValueError(f"{what} must be a name, not {value!r}")
    return value


def names(what: str, value: object) -> list[str]:
    """Accepts a list, or a string with commas as on the command line."""
    if isinstance(value, str):
        return [entry.strip() for entry in value.split(",")] if value else []
    if not isinstance(value, Iterable):
        raise ValueError(f"{what} must be a list, not {value!r}")
    return [str(entry) for entry in value]


def count(what: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not 0 <= int(value) < 2**63:
        raise ValueError(f"{what} must be a whole number from 0, not {value!r}")
    return int(value)


def options(what: str, values: object) -> dict[str, Option]:
    if values is None:
        return {}
    if not isinstance(values, Mapping):
        raise ValueError(f"{what} must be a dict, not {values!r}")
    return {str(key): _option(key, value) for key, value in values.items()}


def _option(key: object, value: Any) -> Option:
    if getattr(value, "ndim", None) == 0:
        value = value.item()
    if isinstance(value, bool | str) or (isinstance(value, int) and -(2**63) <= value < 2**64):
        return value
    if isinstance(value, Real) and not isinstance(value, int):
        return float(value)
    raise ValueError(
        f"option {key} must be a number of ordinary size, a bool or text, not {value!r}"
    )


def weights(values: Any, updates: int) -> list[float]:
    if values is None:
        return [1.0] * updates
    if isinstance(values, Mapping | Set):
        raise ValueError(f"weights must be in the updates' order, not a {type(values).__name__}")
    try:
        entries = list(values)
        if any(isinstance(entry, str | bytes) or np.ndim(entry) > 0 for entry in entries):
            raise TypeError("not a number")
        numbers = [float(entry) for entry in entries]
    except (TypeError, OverflowError) as error:
        raise ValueError(f"weights must be a list of numbers: {error}") from None
    if len(numbers) != updates:
        raise ValueError(f"there are {len(numbers)} weights for {updates} updates")
    return numbers
