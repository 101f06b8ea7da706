"""Turns the keywords of serve and simulate into the flags of `fedagg serve`, and back."""

import difflib
import keyword
import os
import re
from collections.abc import Callable, Iterable, Mapping, Set
from datetime import timedelta
from numbers import Real
from typing import TYPE_CHECKING, Any

from fedagg import _arguments, _scalars
from fedagg._client_only import require_full_package
from fedagg._models import encode_model

if TYPE_CHECKING:
    from fedagg._federation import Settings

Hook = Callable[..., Any]

_ONLY_HOOKS = ("evaluate", "on_round")
_HOOKS = ("rule", "select", "fit_config", "evaluate_config", *_ONLY_HOOKS)
# A user of `aggregate` knows this setting by another name.
_OTHER_NAMES = {"options": "rule_option"}
# Messages also quote the settings of a simulation as flags.
_SIMULATION_SETTINGS = ("clients", "attack", "attackers", "fleet")


def _keyword_of(flag: str) -> str:
    return flag.replace("-", "_") + ("_" if keyword.iskeyword(flag) else "")


def _flag_of(name: str) -> str:
    return name.removesuffix("_").replace("_", "-")


def _text(value: Any, value_name: str) -> str:
    """Returns the value as it would be written after its flag."""
    if getattr(value, "ndim", None) == 0:
        value = value.item()
    if isinstance(value, bool) != (value_name == ""):
        wanted = "True or False" if value_name == "" else "its value"
        raise ValueError(f"expected {wanted}, not {value!r}")
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, str | os.PathLike):
        return os.fsdecode(value)
    if not isinstance(value, Real):
        raise ValueError(f"expected text or a number, not a {type(value).__name__}")
    return f"{float(value):.9f}s" if value_name == "T" else str(value).lower()


def _flat_pairs(pairs: Mapping[str, Any], has_groups: bool) -> dict[str, _scalars.Scalar]:
    flat: dict[str, Any] = {}
    for key, value in pairs.items():
        if has_groups and isinstance(value, Mapping):
            flat |= {f"{key}.{inner}": entry for inner, entry in value.items()}
        else:
            flat[key] = value
    return _scalars.config(flat)


class Keywords:
    """Collects one run's settings and hooks."""

    def __init__(self, function: str) -> None:
        require_full_package(function)
        from fedagg import _federation  # Imported on first use, because it loads gRPC.

        self.settings: Settings = _federation.Settings()
        self.hooks: dict[str, Hook] = {}
        self._function = function
        self._flags = self.settings.flags()
        self._shown = {flag: _keyword_of(flag) for flag in (*self._flags, *_SIMULATION_SETTINGS)}

    def show_as(self, flag: str, name: str) -> None:
        """Makes messages blame the keyword `name` for what they say about `flag`."""
        self._shown[flag] = name

    def translate(self, message: str) -> str:
        """Replaces each flag in one of the server's messages with its keyword."""

        def replace(match: re.Match[str]) -> str:
            return f"`{self._shown[match[1]]}`" if match[1] in self._shown else match[0]

        return re.sub(r"(?<![\w/-])--([a-z][a-z0-9-]*)", replace, message)

    def apply(self, keywords: Mapping[str, Any]) -> None:
        """Sets each keyword that is not None. A keyword overrides the file that `config` names."""
        for name in sorted(keywords, key=lambda name: name != "config"):
            self._check_known(name)
            try:
                if keywords[name] is not None:
                    self._set(name, keywords[name])
            except (TypeError, ValueError) as error:
                raise ValueError(f"{name}: {self.translate(str(error))}") from None

    def _check_known(self, name: str) -> None:
        known = [*map(_keyword_of, self._flags), *_ONLY_HOOKS, "config"]
        if name in known or name == "class":
            return
        nearest = _OTHER_NAMES.get(name) or difflib.get_close_matches(name, known, 1, 0)[0]
        raise TypeError(f"{self._function}() has no keyword {name!r}; the nearest is {nearest!r}")

    def _set(self, name: str, value: Any) -> None:
        if name == "config":
            self.settings.read_file(_text(value, "FILE"))
        elif name in _HOOKS and callable(value):
            self.hooks[name] = value
            self.settings.add_hook(_flag_of(name), _arguments.name_of(value))
        elif name in _ONLY_HOOKS:
            raise ValueError(f"expected a function, not a {type(value).__name__}")
        elif name == "initial_model" and not isinstance(value, str | os.PathLike):
            if not isinstance(value, Mapping | list | tuple) or not value:
                raise ValueError("expected a path, or a list or dict of arrays")
            self.settings.set_initial_model(encode_model(value))
        else:
            self._set_flag(_flag_of(name), value)

    def _set_flag(self, flag: str, value: Any) -> None:
        value_name, takes_pairs = self._flags[flag]
        if takes_pairs:
            if not isinstance(value, Mapping):
                raise ValueError(f"expected a dict, not a {type(value).__name__}")
            for key, entry in _flat_pairs(value, value_name.endswith(".KEY=VALUE")).items():
                self.settings.set_pair(flag, key, entry)
        elif value_name.endswith(",...") and _is_sequence(value):
            self.settings.set_list(flag, [_text(entry, value_name) for entry in value])
        else:
            self.settings.set(flag, _text(value, value_name))


def _is_sequence(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping | Set)
