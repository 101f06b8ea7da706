"""Matches the server's model to the tensors that a client's code knows, by name."""

import logging
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedagg import _tensors
from fedagg._errors import ShareableError

Arrays = dict[str, NDArray[Any]]

# Older checkpoints use the endings on the left. from_pretrained renames them as it loads.
_RENAMED_ENDINGS = {
    ".gamma": ".weight",
    ".beta": ".bias",
    ".weight_g": ".parametrizations.weight.original0",
    ".weight_v": ".parametrizations.weight.original1",
}
_SAVE_ADVICE = (
    "; if that layer is new, or from_pretrained renames it, start from the folder that "
    "model.save_pretrained(folder, save_original_format=False) writes"
)


def _current_name(name: str) -> str:
    name = name.replace(".default.", ".")  # PEFT saves a tensor without its adapter's name.
    stem, dot, ending = name.rpartition(".")
    return stem + _RENAMED_ENDINGS.get(dot + ending, dot + ending)


def _without_prefix(name: str) -> str:
    """Removes the first part of a name. A model with a head has a prefix there, such as `bert.`"""
    return name.partition(".")[2]


def _match_checkpoint(own: list[str], checkpoint: list[str]) -> dict[str, str]:
    """Maps the client's names to the checkpoint's, which may differ in prefix or be older names."""
    matches: dict[str, str] = {}
    for own_form, checkpoint_form in ((str, str), (_without_prefix, str), (str, _without_prefix)):
        taken = set(matches.values())
        candidates: dict[str, list[str]] = {}
        for name in (name for name in checkpoint if name not in taken):
            candidates.setdefault(checkpoint_form(_current_name(name)), []).append(name)
        for name in (name for name in own if name not in matches):
            if len(found := candidates.pop(own_form(_current_name(name)), [])) == 1:
                matches[name] = found[0]
    return matches


def _values(array: Any) -> NDArray[Any]:
    return np.asarray(_tensors.view(array, None).values)


def _are_equal(first: Any, second: Any) -> bool:
    if np.shape(first) != np.shape(second):
        return False
    a, b = _values(first), _values(second)
    return a.__array_interface__ == b.__array_interface__ or bool(np.array_equal(a, b))


def _find_tied(array: Any, others: Mapping[str, Any]) -> str | None:
    """Returns the name of the tensor in `others` that `array` is tied to, or None.

    Tied weights share their memory. If the client has copied them, they are only equal.
    """
    equal = [name for name, other in others.items() if _are_equal(array, other)]
    if not equal:
        return None
    values = _values(array)
    for name in equal:
        if np.may_share_memory(values, _values(others[name])):
            return name
    # A new bias is constant, so equal values do not prove that it is tied.
    is_constant = values.size > 1 and (values == values.flat[0]).all()
    return None if is_constant else equal[0]


def _warn_of_unused(names: list[str]) -> None:
    logging.getLogger("fedagg").warning(
        "this client leaves out %d of the checkpoint's tensors, such as %r; they go back unchanged",
        len(names),
        names[0],
    )


def is_numbered(model: Arrays) -> bool:
    return all(name == str(position) for position, name in enumerate(model))


class KeyMap:
    """Maps each key of a client's own dict to a tensor of the server's model."""

    def __init__(self, own: Mapping[str, Any], model: Arrays, is_checkpoint: bool) -> None:
        """Raises ValueError if `own` and `model` are not the same model."""
        if is_numbered(model) and len(own) == len(model):
            matches = dict(zip(own, model, strict=True))
        elif is_checkpoint and not own.keys() <= model.keys():
            matches = _match_checkpoint(list(own), list(model))
        else:
            matches = {key: key for key in own if key in model}
        self._matches = matches
        # Maps a key that the server's model lacks to the key that it is tied to.
        self._tied: dict[str, str] = {}
        matched = {key: own[key] for key in matches}
        for key in (key for key in own if key not in matches):
            if (tied_key := _find_tied(own[key], matched)) is None:
                raise ShareableError(
                    f"the server's model has no tensor {key!r}, which get_parameters returns"
                    + (_SAVE_ADVICE if is_checkpoint else "")
                )
            self._tied[key] = tied_key
        self.keys = list(own)
        taken = set(matches.values())
        self._unknown = [name for name in model if name not in taken]
        if self._unknown and not is_checkpoint:
            raise ShareableError(f"get_parameters returns no tensor {self._unknown[0]!r}")
        if self._unknown:
            _warn_of_unused(self._unknown)

    def to_client(self, model: Arrays) -> Arrays:
        return {key: model[self._matches[self._tied.get(key, key)]] for key in self.keys}

    def to_server(self, trained: Mapping[str, Any], model: Arrays) -> dict[str, Any]:
        """Returns the update in the server's order. Unknown keys stay for the server to refuse."""
        for key, tied_key in self._tied.items():
            if (
                key in trained
                and tied_key in trained
                and not _are_equal(trained[key], trained[tied_key])
            ):
                raise ShareableError(
                    f"{key!r} and {tied_key!r} differ after fit, but the server's model has one "
                    "tensor for both"
                )
        update = {name: model[name] for name in self._unknown} | {
            self._matches.get(key, key): array
            for key, array in trained.items()
            if key not in self._tied
        }
        return {name: update.pop(name) for name in model if name in update} | update


def _align_with_model(
    trained: Mapping[str, Any], model: Arrays, is_checkpoint: bool
) -> dict[str, Any]:
    """Aligns the update of a client that was given the server's names.

    Removes the client's second names for tied weights, and adds the tensors of a checkpoint that
    the client does not use.
    """
    known = {key: array for key, array in trained.items() if key in model}
    unknown = {
        key: array
        for key, array in trained.items()
        if key not in model and _find_tied(array, known) is None
    }
    unused = [name for name in model if name not in known] if is_checkpoint and not unknown else []
    if unused and known:
        _warn_of_unused(unused)
        return model | known
    return known | unknown


def _refuse_swapped(trained: Mapping[str, Any], model: Arrays) -> None:
    """Raises an error if the client seems to have trained the wrong tensors.

    This is for a client that got a list in the server's order, and returns a dict in another order.
    Its tensors may be closer to the server's tensors at the same positions than to those with the
    same names. In that case the client assumed that the list was in its own order.
    """
    if trained.keys() != model.keys():
        return
    moved = [(key, name) for key, name in zip(trained, model, strict=True) if key != name]
    if any(np.shape(trained[key]) != model[name].shape for key, name in moved):
        return

    def distance(key: str, name: str) -> float:
        array = trained[key]
        values = _values(array.float() if hasattr(array, "float") else array)
        with np.errstate(all="ignore"):
            return float(np.nansum(abs(values.astype(complex) - model[name].astype(complex))))

    if sum(distance(*pair) for pair in moved) < sum(distance(key, key) for key, _ in moved):
        raise ShareableError(
            f"fit took the server's {moved[0][1]!r} for its {moved[0][0]!r}: give the client a "
            "get_parameters that returns its dict, and each model comes in that order"
        )


class Translator:
    """Converts each model to the form that the client expects, and converts its update back."""

    def __init__(self, get_parameters: Callable[[], Any], named: bool, order_advice: str) -> None:
        self._get_parameters = get_parameters
        self._named = named
        self._order_advice = order_advice
        self._server_names: list[str] | None = None  # The names that `_map` was made for.
        self._map: KeyMap | None = None

    def _key_map(self, model: Arrays, ordered: bool) -> KeyMap | None:
        """Returns None if the client's `get_parameters` gives no dict."""
        if self._server_names != list(model):
            own = self._get_parameters() if model else None
            keyed = {str(key): own[key] for key in own} if isinstance(own, Mapping) else None
            self._map = KeyMap(keyed, model, not ordered) if keyed else None
            self._server_names = list(model)
        return self._map

    def by_name(self, model: Arrays, ordered: bool) -> Arrays:
        """Returns the model with the client's own keys and order, if the client has keys."""
        if is_numbered(model) and not self._named:
            return model
        key_map = self._key_map(model, ordered)
        return key_map.to_client(model) if key_map else model

    def to_client(self, model: Arrays, ordered: bool) -> Arrays | list[NDArray[Any]]:
        if not (ordered or self._named or self._key_map(model, ordered)):
            raise ShareableError(
                "the server's model records no order, so its tensors must be matched by name: "
                "return a dict from get_parameters, or give start_client named=True. Or else: "
                + self._order_advice
            )
        arrays = self.by_name(model, ordered)
        return arrays if self._named else list(arrays.values())

    def to_server(self, trained: Any, model: Arrays, ordered: bool) -> Any:
        """Converts the client's update. `model` is the server's model that the client trained."""
        is_dict = isinstance(trained, Mapping)
        if is_numbered(model) and not is_dict:
            return trained
        key_map = self._key_map(model, ordered)
        if not is_dict:
            trained = list(trained)
            if key_map is None or len(trained) != len(key_map.keys):
                return trained
            return key_map.to_server(dict(zip(key_map.keys, trained, strict=True)), model)
        trained = {str(key): array for key, array in trained.items()}
        if key_map is None and self._named and not is_numbered(model):
            return _align_with_model(trained, model, not ordered)
        if key_map is None:
            _refuse_swapped(trained, model)
            return trained
        return key_map.to_server(trained, model)
