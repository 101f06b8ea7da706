"""A rule of the user's own: a function that takes `Updates`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedagg import _arguments, _tensors


class NativeUpdates(Protocol):
    """RuleUpdates of own_rule.h, which both extension modules have."""

    names: list[str]
    weights: list[float]
    byzantine: int
    columns: int
    has_failed: bool

    def distances(self) -> NDArray[np.float64]: ...
    def norms(self) -> NDArray[np.float64]: ...
    def read(self, is_reference: bool, /) -> NDArray[Any]: ...
    def write_weighted_mean(self, weights: list[float], /) -> None: ...
    def write_trimmed_mean(self, trim: int, among: list[int], /) -> None: ...
    def write_values(self, values: NDArray[Any], /) -> None: ...


@dataclass(frozen=True)
class Aggregate:
    """A mean that a rule may return. It has no values, because it is computed afterwards."""

    updates: "Updates"
    write: Callable[[], None] = field(repr=False)


class Updates:
    """The updates of one round, as a rule sees them. They can be used only during the rule's call.

    Each update is a vector of all the model's trained values. Buffers and integers are not part of
    it, and get the median.
    """

    __module__ = "fedagg"

    def __init__(self, native: NativeUpdates, has_reference: bool) -> None:
        self._native = native
        self._has_reference = has_reference
        self.names = native.names
        """The clients' names. After bucketing, the names in a bucket are joined with "+"."""
        self.weights = np.array(native.weights)
        """The updates' weights. On a server they are the clients' `num_examples`."""
        self.byzantine = native.byzantine
        """The most updates that may be faulty, or 0 if `byzantine` was not given."""
        self._count = len(self.names)

    def __len__(self) -> int:
        return self._count

    def distances(self) -> NDArray[np.float64]:
        """Returns the n x n squared distances between the updates."""
        return self._native.distances()

    def norms(self) -> NDArray[np.float64]:
        """Returns each update's squared distance from the global model."""
        self._require_reference("norms")
        return self._native.norms()

    def array(self) -> NDArray[Any]:
        """Returns an n x d copy of the updates. It is float32, unless the model has float64."""
        return self._native.read(False)

    def reference(self) -> NDArray[Any]:
        """Returns a copy of the global model, like one row of `array()`."""
        self._require_reference("reference")
        row: NDArray[Any] = self._native.read(True)[0]
        return row

    def weighted_mean(self, weights: ArrayLike) -> Aggregate:
        """Return this for the mean with these weights. An update of weight 0 is not kept."""
        numbers = _arguments.weights(weights, len(self))
        if not all(0 <= number < np.inf for number in numbers) or not any(numbers):
            raise ValueError(
                f"weights must be finite, not negative and not all zero: {np.array(numbers)}"
            )
        return Aggregate(self, lambda: self._native.write_weighted_mean(numbers))

    def trimmed_mean(self, trim: int, among: Iterable[int] | None = None) -> Aggregate:
        """Return this for each coordinate's mean without its `trim` lowest and highest values.

        `among` has the positions of the updates to use, or a bool for each. The default is all.
        """
        chosen = list(range(len(self))) if among is None else self._positions(among)
        count = _arguments.count("trim", trim)
        if 2 * count >= len(chosen):
            raise ValueError(f"trim={count} at each end leaves none of {len(chosen)} updates")
        return Aggregate(self, lambda: self._native.write_trimmed_mean(count, chosen))

    def _positions(self, among: Iterable[int]) -> list[int]:
        entries = np.array(list(among))
        if entries.dtype == bool and entries.shape == (len(self),):
            entries = np.flatnonzero(entries)
        positions = entries.tolist()
        is_valid = entries.ndim == 1 and (entries.dtype.kind in "iu" or not positions)
        if not is_valid or len(set(positions) & set(range(len(self)))) != len(positions):
            raise ValueError(
                f"among must have different positions from 0 to {len(self) - 1}, not {entries}"
            )
        return list(positions)

    def _require_reference(self, method: str) -> None:
        if not self._has_reference:
            raise ValueError(
                f'{method}() needs a reference: the previous model, or "zero" if the updates are '
                "steps already"
            )


Rule = Callable[[Updates], Any]


def _as_vector(result: Any, columns: int) -> NDArray[Any]:
    expected = f"updates.weighted_mean(...), updates.trimmed_mean(...) or {columns} values"
    if not _tensors.is_array(result):
        raise ValueError(f"a rule must return {expected}, not a {type(result).__name__}")
    tensor = _tensors.view(result, None)
    vector = np.asarray(tensor.values)
    if vector.shape != (columns,) or vector.dtype.name != tensor.dtype or np.iscomplexobj(vector):
        raise ValueError(f"a rule must return {expected}, not {tensor}")
    if not np.isfinite(vector).all():
        raise ValueError("the rule returned a vector with a NaN or an infinity")
    return vector if vector.dtype == np.float32 else vector.astype(np.float64, copy=False)


def apply_rule(rule: Rule, has_reference: bool, native: NativeUpdates) -> None:
    """Calls the rule, and has the back end write what the rule returns."""
    updates = Updates(native, has_reference)
    try:
        result = rule(updates)
        if not isinstance(result, Aggregate):
            native.write_values(_as_vector(result, native.columns))
        elif result.updates is updates:
            result.write()
        else:
            raise ValueError("the rule returned a mean of an earlier round's updates")
    except Exception:
        # A bad update or a GPU's failure is not the rule's fault. The extension has that error,
        # and may call the rule again.
        if not native.has_failed:
            raise
