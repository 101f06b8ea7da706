"""Checks the types of users' arguments. Their values are checked by the server's own C++ code."""

from collections.abc import Iterable, Mapping, Set
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np

Option = bool | int | float | str

YEAR = 365 * 86_400.0


def name(what: str, value: object) -> str:
    if not isinstance(value, str):
        raise ValueError(f"{what} must be a name, not {value!r}")
    return value


def name_of(function: object) -> str:
    """Returns a name for a user's function that is the same in every process."""
    if isinstance(function, partial):
        plain = (v for v in function.keywords.items() if isinstance(v[1], Option))
        return f"{name_of(function.func)}({', '.join(f'{key}={value}' for key, value in plain)})"
    return str(getattr(function, "__name__", type(function).__name__))


def names(what: str, value: object) -> list[str]:
    """Accepts a list, or a string with commas as on the command line."""
    if isinstance(value, str):
        return [entry.strip() for entry in value.split(",")] if value else []
    if not isinstance(value, Iterable):
        raise ValueError(f"{what} must be a list, not {value!r}")
    return [str(entry) for entry in value]


def count(what: str, value: object, least: int = 0) -> int:
    if isinstance(value, Integral) and not isinstance(value, bool) and least <= int(value) < 2**63:
        return int(value)
    raise ValueError(f"{what} must be a whole number from {least}, not {value!r}")


def seconds(what: str, value: object) -> float:
    """A time of more than a year counts as a year."""
    if not isinstance(value, Real) or not float(value) > 0:
        raise ValueError(f"{what} must be a positive number of seconds, not {value!r}")
    return min(float(value), YEAR)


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
