"""The structure of a model: one array, a list of arrays, or a dict of arrays."""

from __future__ import annotations  # A client-only build has no ModelView.

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from fedagg import _gpu, _native
from fedagg._tensors import Output, Tensor, gpu_of_floats, is_array, reader_for, view

Parts = Any  # A model's arrays: a dict by key, or a list or tuple by position.


def split(updates: Any) -> list[Any]:
    """Returns one model for each client, from a list of models or from the rows of an array."""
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


def _parts(model: Any) -> tuple[str, Parts]:
    if type(model) in (dict, OrderedDict):
        return "a dict", model
    if isinstance(model, (list, tuple)):
        return "a list", model
    if isinstance(model, Mapping):
        return "a dict", dict(model)  # A defaultdict would create an array for a missing key.
    if is_array(model):
        return "an array", (model,)
    raise ValueError(f"expected an array, or a list or dict of arrays, got {type(model).__name__}")


def _keys(parts: Parts) -> list[Hashable]:
    return list(parts if isinstance(parts, dict) else range(len(parts)))


def first_gpu(model: Any) -> int | None:
    """Returns the GPU of the model's first float array that is on a GPU, or None."""
    _, parts = _parts(model)
    indices = map(gpu_of_floats, parts.values() if isinstance(parts, dict) else parts)
    return next((index for index in indices if index is not None), None)


def _view(gpu: int | None, key: Hashable, array: Any) -> Tensor:
    try:
        return view(array, gpu)
    except ValueError as error:
        raise ValueError(f"tensor {key!r}: {error}") from None


def _view_and_keep(
    gpu: int | None, kept: dict[Hashable, Tensor], key: Hashable, array: Any
) -> Tensor:
    kept[key] = _view(gpu, key, array)
    return kept[key]


def _empty_like_each(arrays: Iterable[Any], gpu: int | None) -> list[Any]:
    """Allocates an array like each of `arrays`, which the extension must be able to read in place.

    An entry of None stays None.
    """
    made: list[Any] = []
    for kind, group in groupby(arrays, type):
        if kind is type(None):
            made += group
        elif gpu is None or kind is np.ndarray:
            made += map(_gpu.package_of(kind).empty_like, group)
        else:
            made += _gpu.empty_like_each(list(group))
    return made


class Layout:
    """The keys, dtypes and shapes of the first model.

    The other models may differ from it only in the width of their floats. The extension iterates
    over the models, and Python code sees only the arrays that cannot be read in place.
    """

    def __init__(self, model: Any, order: Sequence[Hashable], gpu: int | None) -> None:
        """Uses `order` for the tensors if it has the model's keys, and otherwise the model's order.

        Arrays that are on `gpu` stay there.
        """
        self._model = model
        self._gpu = gpu
        self._convert = partial(_view, gpu)
        self._kind, parts = _parts(model)
        self._own_order = _keys(parts)
        is_reordered = order and order != self._own_order and set(order) == set(self._own_order)
        self.order = list(order) if is_reordered else self._own_order
        # The result's arrays are allocated like the templates. `_converted` has the views of the
        # templates that could not be read in place.
        self._templates = list(map(parts.__getitem__, self.order))
        self._converted: dict[Hashable, Tensor] = {}
        convert = partial(_view_and_keep, gpu, self._converted)
        self._first = _native.ModelView(parts, self.order, gpu, reader_for, convert)
        self._result_like = self._first  # It has the dtypes of the result.

    def read_reference(self, reference: Any) -> _native.ModelView:
        """Reads the previous global model. The result then has that model's dtypes."""
        converted: dict[Hashable, Tensor] = {}
        convert = partial(_view_and_keep, self._gpu, converted)
        self._result_like = self._match(reference, convert, is_reference=True)
        _, parts = _parts(reference)
        for position in self._first.other_dtypes(self._result_like):
            key = self.order[position]
            self._templates[position] = parts[key]
            self._converted.pop(key, None)
            if key in converted:
                self._converted[key] = converted[key]
        return self._result_like

    def read(self, model: Any) -> _native.ModelView:
        """Returns the model's arrays in this layout's order. Raises ValueError if they differ."""
        return self._match(model, self._convert, is_reference=False)

    def _match(
        self, model: Any, convert: Callable[[Hashable, Any], Tensor], is_reference: bool
    ) -> _native.ModelView:
        if model is self._model:
            return self._first
        kind, parts = _parts(model)
        if kind != self._kind:
            raise ValueError(f"expected {self._kind}, got {kind}")
        try:
            arrays = _native.ModelView(parts, self.order, self._gpu, reader_for, convert)
        except (LookupError, ValueError):
            self._report_difference(parts, is_reference)
            raise
        fits = self._first.fits(arrays) if is_reference else arrays.fits(self._result_like)
        if not fits or len(parts) != len(self.order):
            self._report_difference(parts, is_reference)
            raise ValueError("it was changed while it was being read")
        return arrays

    def _report_difference(self, parts: Parts, is_reference: bool) -> None:
        """Raises ValueError for the first tensor that does not fit, if there is one."""
        keys = dict.fromkeys(_keys(parts))
        for key, (dtype, shape) in zip(self.order, self._result_like.types(), strict=True):
            tensor = self._convert(key, parts[key]) if key in keys else None
            if tensor is not None and tensor.shape == shape:
                sent, own = (dtype, tensor.dtype) if is_reference else (tensor.dtype, dtype)
                if _native.may_stand_for(sent, own):
                    del keys[key]
                    continue
            message = f"tensor {key!r}: expected {dtype} {shape}, got {tensor or 'nothing'}"
            raise ValueError(message) from None
        for key in keys:
            extra = self._convert(key, parts[key])
            raise ValueError(f"tensor {key!r}: expected nothing, got {extra}") from None

    def allocate(self) -> tuple[_native.ModelView, Callable[[], Any]]:
        """Returns memory for the result, and a function that makes a model once it is filled."""
        templates = self._templates
        if self._converted:
            pairs = zip(self.order, templates, strict=True)
            templates = [None if key in self._converted else array for key, array in pairs]
        arrays = _empty_like_each(templates, self._gpu)
        outputs: dict[int, Output] = {}

        def make_output(position: int, _: Any) -> Tensor:
            key, template = self.order[position], self._templates[position]
            tensor = self._converted.get(key) or self._convert(key, template)
            outputs[position] = Output(template, tensor)
            return outputs[position].tensor

        def finish() -> Any:
            for position, output in outputs.items():
                arrays[position] = output.result()
            return self._rebuild(arrays)

        return _native.ModelView(arrays, _keys(arrays), self._gpu, reader_for, make_output), finish

    def _rebuild(self, arrays: list[Any]) -> Any:
        """Puts the arrays in the same kind of container as the first model has."""
        if self.order is not self._own_order:
            by_key = dict(zip(self.order, arrays, strict=True))
            arrays = [by_key[key] for key in self._own_order]
        if isinstance(self._model, Mapping):
            kind = OrderedDict if isinstance(self._model, OrderedDict) else dict
            rebuilt = kind(zip(self._own_order, arrays, strict=True))
            if kind is OrderedDict and hasattr(self._model, "_metadata"):
                vars(rebuilt)["_metadata"] = self._model._metadata  # PyTorch's module versions.
            return rebuilt
        if isinstance(self._model, list | tuple):
            return tuple(arrays) if isinstance(self._model, tuple) else arrays
        return arrays[0]
