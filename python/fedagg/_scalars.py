"""Checks the values that travel with tensors: counts, configs, metrics and properties."""

import logging
import operator
from collections.abc import Mapping
from numbers import Real
from typing import Any

from fedagg._errors import ShareableError

Scalar = bool | bytes | float | int | str
Value = Scalar | list[float]


def examples(value: Any) -> int:
    """Also accepts a float that is a whole number, because a division gives a float."""
    plain = value.item() if getattr(value, "ndim", None) == 0 else value
    if not isinstance(plain, float) and not hasattr(plain, "__index__"):
        raise ShareableError(f"num_examples must be a whole number, not a {type(value).__name__}")
    if isinstance(plain, float) and not plain.is_integer():
        raise ShareableError(f"num_examples must be a whole number, not {plain}")
    count = int(plain) if isinstance(plain, float) else operator.index(plain)
    if not -(2**63) <= count < 2**63:
        raise ShareableError(f"num_examples is over 64 bits: {count}")
    return count


def _to_builtin(value: Any) -> Any:
    return value.tolist() if getattr(value, "ndim", None) in (0, 1) else value


def _checked(key: object, value: Any) -> Value:
    plain = _to_builtin(value)
    if isinstance(key, str) and isinstance(plain, list | tuple):
        numbers = [_to_builtin(entry) for entry in plain]
        if all(isinstance(number, Real) for number in numbers):
            return [float(number) for number in numbers]
    if not isinstance(key, str) or not isinstance(plain, Scalar):
        raise TypeError(
            f"{key!r} is a {type(value).__name__}: names are strings, "
            "and values are numbers, lists of numbers, booleans, strings or bytes"
        )
    if isinstance(plain, int) and not -(2**63) <= plain < 2**64:
        raise ValueError(f"{key!r} is over 64 bits")
    if any(isinstance(t, str) and t.encode(errors="replace").decode() != t for t in (key, plain)):
        raise ValueError(f"{key!r} is not valid Unicode")
    return plain


def properties(values: Mapping[str, Any]) -> dict[str, Value]:
    return {key: _checked(key, value) for key, value in values.items()}


def config(values: Any) -> dict[str, Scalar]:
    """Checks a task's config. It has no lists, because Flower's protocol has none."""
    if not isinstance(values, Mapping):
        raise TypeError(f"expected a dict, not a {type(values).__name__}")
    scalars: dict[str, Scalar] = {}
    for key, value in values.items():
        if not isinstance(plain := _to_builtin(value), Scalar):
            raise TypeError(
                f"{key!r} is a {type(value).__name__}: use a number, bool, string or bytes"
            )
        _checked(key, plain)
        scalars[key] = plain
    return scalars


def metrics(values: Mapping[str, Any]) -> dict[str, Value]:
    """Drops a metric that cannot be sent. That is better than failing the whole answer."""
    if not hasattr(values, "items"):
        raise ShareableError(f"metrics must be a dict, not a {type(values).__name__}")
    sendable = {}
    for key, value in values.items():
        try:
            sendable[key] = _checked(key, value)
        except (TypeError, ValueError, OverflowError) as error:
            logging.getLogger("fedagg").warning("a metric is dropped: %s", error)
    return sendable
