"""Keeps what an app's evaluate_fn changes in its configs, so that a resumed run continues it."""

import copy
from collections.abc import Mapping, MutableMapping
from pathlib import Path
from typing import Any

from fedagg.flower import _stored
from fedagg.flower._agent.plan import decode_value, encode_value

_FILE = "app_configs.json"


class ConfigChanges:
    """`configs` are the app's own records by kind of task, before the app has changed them."""

    def __init__(
        self, configs: Mapping[str, MutableMapping[str, Any]], folder: Path, is_resumed: bool
    ) -> None:
        self._configs = configs
        self._first = {kind: copy.deepcopy(dict(config)) for kind, config in configs.items()}
        self._path = folder / _FILE
        self._rounds: list[dict[str, Any]] = []
        self._must_restore = is_resumed
        if is_resumed:
            self._rounds = _stored.read(self._path, "rounds") or []
        else:
            self._write()

    def before_round(self, round: int) -> None:
        """In a resumed run, the first call makes the configs as the round before left them."""
        if not self._must_restore:
            return
        self._must_restore = False
        self._rounds = [entry for entry in self._rounds if entry["round"] < round]
        self._write()
        for kind, config in self._configs.items() if self._rounds else ():
            for key, value in self._rounds[-1][kind].items():
                if value is None:
                    config.pop(key, None)
                else:
                    config[key] = decode_value(value)

    def after_evaluation(self, round: int) -> None:
        changes = {kind: self._changes(kind) for kind in self._configs}
        last = self._rounds[-1] if self._rounds else {kind: {} for kind in self._configs}
        if any(changes[kind] != last[kind] for kind in changes):
            self._rounds.append({"round": round, **changes})
            self._write()

    def _changes(self, kind: str) -> dict[str, Any]:
        """A key that the app has removed has the value None."""
        first, now = self._first[kind], self._configs[kind]
        changed = {k: encode_value(k, v) for k, v in now.items() if first.get(k) != v}
        return changed | dict.fromkeys(first.keys() - now.keys())

    def _write(self) -> None:
        _stored.write(self._path, "rounds", self._rounds or None)
