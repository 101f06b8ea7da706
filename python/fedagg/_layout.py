"""The shape of a model: one array, a list of arrays, or a dict of them."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

from fedagg._native import may_stand_for
from fedagg._tensors import Output, Tensor, Values, gpu_of_floats, is_array, view


def split(updates: Any) -> list[Any]:
    """One model per client, from a list of them or from an array with a row each."""
    if isinstance(updates, Mapping | str | bytes) or not isinstance(updates, Iterable):
        raise ValueError(
            f"updates must be an (n, d) array or a list with an entry per client, "
            f"got {type(updates).__name__}"
        )
    if getattr(updates, "ndim", None) == 0:
        raise ValueError("updates is an array with no dimensions, so it has no row per client")
    models = list(updates)
    if not models:
        raise ValueError("there are no updates")
    return models


def _parts(model: Any) -> tuple[str, Mapping[Hashable, Any]]:
    if isinstance(model, Mapping):
        return "a dict", model
    if isinstance(model, list | tuple):
        return "a list", dict(enumerate(model))
    if is_array(model):
        return "an array", {0: model}
    raise ValueError(f"expected an array, or a list or dict of arrays, got {type(model).__name__}")


def first_gpu(model: Any) -> int | None:
    """The GPU that holds the first of the model's floats that any does."""
    numbers = map(gpu_of_floats, _parts(model)[1].values())
    return next((number for number in numbers if number is not None), None)


def _view(key: Hashable, array: Any, gpu: int | None) -> Tensor:
    try:
        return view(array, gpu)
    except ValueError as error:
        raise ValueError(f"tensor {key!r}: {error}") from None


class Layout:
    """The keys, dtypes and shapes of one model. Others may differ only in the width of floats."""

    def __init__(self, model: Any, order: Sequence[Hashable], gpu: int | None) -> None:
        """Tensors come in `order` if that has the model's keys, and else in the model's own.

        Floats that are on `gpu` stay there.
        """
        self._model = model
        self._gpu = gpu
        self._kind, self._originals = _parts(model)
        self.order = list(order if set(order) == self._originals.keys() else self._originals)
        self._own_tensors = {key: _view(key, self._originals[key], gpu) for key in self.order}
        self._tensors = dict(self._own_tensors)  # With the dtypes of the result.
        self._templates = dict(self._originals)  # The arrays that the result's are made like.

    def describe(self) -> list[tuple[str, str, tuple[int, ...]]]:
        return [(str(key), *tensor.type) for key, tensor in self._tensors.items()]

    def take_dtypes_from(self, reference: Any) -> None:
        """The reference is the model, so the result has its dtypes."""
        tensors = self._match(reference, lambda model, update: may_stand_for(update, model))
        for key, tensor in tensors.items():
            if tensor.dtype != self._tensors[key].dtype:
                self._tensors[key] = tensor
                self._templates[key] = _parts(reference)[1][key]

    def read(self, model: Any) -> tuple[list[Values], list[str]]:
        """The model's arrays in this layout's order, and their dtypes if any differs."""
        tensors = self._match(model, may_stand_for).values()
        dtypes = [tensor.dtype for tensor in tensors]
        is_same = dtypes == [tensor.dtype for tensor in self._tensors.values()]
        return [tensor.values for tensor in tensors], [] if is_same else dtypes

    def _match(self, model: Any, accepts: Callable[[str, str], bool]) -> dict[Hashable, Tensor]:
        if model is self._model:
            return self._own_tensors
        kind, parts = _parts(model)
        if kind != self._kind:
            raise ValueError(f"expected {self._kind}, got {kind}")
        arrays = {}
        for key, expected in self._tensors.items():
            tensor = _view(key, parts[key], self._gpu) if key in parts else None
            if tensor is None or not (
                tensor.type == expected.type
                or (tensor.shape == expected.shape and accepts(tensor.dtype, expected.dtype))
            ):
                raise ValueError(f"tensor {key!r}: expected {expected}, got {tensor or 'nothing'}")
            arrays[key] = tensor
        if len(parts) > len(arrays):
            extra = next(key for key in parts if key not in self._tensors)
            raise ValueError(
                f"tensor {extra!r}: expected nothing, got {_view(extra, parts[extra], self._gpu)}"
            )
        return arrays

    def allocate(self) -> list[Output]:
        return [Output(self._templates[key], tensor) for key, tensor in self._tensors.items()]

    def rebuild(self, outputs: list[Output]) -> Any:
        """A model of the first one's kind."""
        by_key = dict(zip(self.order, outputs, strict=True))
        parts = [by_key[key].result() for key in self._originals]
        if isinstance(self._model, Mapping):
            kind = OrderedDict if isinstance(self._model, OrderedDict) else dict
            rebuilt = kind(zip(self._originals, parts, strict=True))
            if kind is OrderedDict and hasattr(self._model, "_metadata"):
                vars(rebuilt)["_metadata"] = self._model._metadata  # PyTorch's module versions.
            return rebuilt
        if isinstance(self._model, list | tuple):
            return tuple(parts) if isinstance(self._model, tuple) else parts
        return parts[0]
