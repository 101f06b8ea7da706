"""Makes the attackers' updates from the honest updates of the same round."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from fedagg import _arguments, attacks
from fedagg._models import Received, Sent, decode_array, decode_model, encode_model
from fedagg._names import Arrays
from fedagg._scalars import Value

FitAnswer = tuple[Sent, int, dict[str, Value]]

_FLOATS = ("float16", "bfloat16", "float32", "float64")


@dataclass(frozen=True)
class Attackers:
    attack: attacks.Attack
    clients: frozenset[int]

    @staticmethod
    def of(
        attack: object, attackers: int | Iterable[int] | None, clients: int
    ) -> "Attackers | None":
        """Checks the arguments of `simulate`. Returns None if no client attacks."""
        if attackers is None:
            if attack is not None:
                raise ValueError("an attack needs attackers: how many clients make it")
            return None
        if isinstance(attackers, Integral) or not isinstance(attackers, Iterable):
            indices = frozenset(range(clients - _arguments.count("attackers", attackers), clients))
        else:
            indices = frozenset(_arguments.count("an attacker", index) for index in attackers)
        if indices and not 0 <= min(indices) <= max(indices) < clients:
            raise ValueError(f"attackers must be among the {clients} clients")
        if attack is None:
            if indices:
                raise ValueError(f"attackers need an attack: {', '.join(attacks.BY_NAME)}")
            return None
        if isinstance(attack, str):
            attack = attacks.BY_NAME.get(attack.lower().replace("_", "-"), attack)
        if isinstance(attack, type):
            attack = attack()
        if not callable(attack):
            raise ValueError(f"unknown attack {attack!r}: choose from {', '.join(attacks.BY_NAME)}")
        return Attackers(attack, indices) if indices else None

    def describe(self) -> dict[str, str]:
        is_built_in = type(self.attack).__module__ == attacks.__name__
        first, last = min(self.clients), max(self.clients)
        is_range = last - first + 1 == len(self.clients) > 1
        return {
            "attack": repr(self.attack) if is_built_in else _arguments.name_of(self.attack),
            "attackers": f"{first}-{last}"
            if is_range
            else ",".join(map(str, sorted(self.clients))),
        }


class ObservedRound:
    """Collects the steps of one round, and turns an attack's steps back into answers.

    A step has the trained tensors only. For the other tensors, such as BatchNorm's statistics, the
    attackers copy the first update. They also copy its metrics, and claim the mean num_examples.
    """

    def __init__(self, model: Received, buffers: list[bool], max_updates: int) -> None:
        self._model, _ = decode_model(model)
        self._trained = {
            name: array
            for (name, array), is_buffer in zip(self._model.items(), buffers, strict=True)
            if array.dtype.name in _FLOATS and not is_buffer and np.isfinite(array).all()
        }
        is_wide = any(array.dtype == np.float64 for array in self._trained.values())
        self._start = np.empty(
            sum(array.size for array in self._trained.values()),
            np.float64 if is_wide else np.float32,
        )
        self._flatten(self._trained, self._start)
        self._steps = np.empty((max_updates, len(self._start)), self._start.dtype)
        self.names: list[str] = []
        self._examples = 0
        self._first_update: Arrays = {}
        self._first_metrics: dict[str, Value] = {}

    def add(self, client: int, answer: FitAnswer | str | None) -> None:
        """Ignores an answer that the server will refuse."""
        if not isinstance(answer, tuple) or (update := self._match(answer[0])) is None:
            return
        step = self._steps[len(self.names)]
        with np.errstate(all="ignore"):
            self._flatten(update, step)
            step -= self._start
        if not np.isfinite(step).all():
            return
        if not self.names:
            others = update.keys() - self._trained.keys()
            self._first_update = {name: update[name].copy() for name in others}
            self._first_metrics = answer[2]
        self.names.append(str(client))
        self._examples += answer[1]

    def forge(
        self, attack: attacks.Attack, count: int, round: int, random: np.random.Generator
    ) -> Iterator[FitAnswer]:
        """Yields an answer for each of `count` attackers. A step must have been added."""
        honest = attacks.HonestSteps(
            self._steps[: len(self.names)], self.names, count, round, random
        )
        steps = np.asarray(attack(honest))
        columns = len(self._start)
        if steps.shape not in ((columns,), (count, columns)):
            raise ValueError(
                f"an attack must return shape ({columns},) or ({count}, {columns}), "
                f"not {steps.shape}"
            )
        examples = max(self._examples // len(self.names), 1)
        for step in np.broadcast_to(steps, (count, columns)):
            yield encode_model(self._unflatten(step)), examples, self._first_metrics

    def _match(self, sent: Sent) -> Arrays | None:
        """Matches the tensors to the model's by name, or else by position."""
        layout, raw = sent
        names = [name for name, _, _ in layout]
        if len(names) != len(self._model):
            return None
        if set(names) != self._model.keys():
            names = list(self._model)
        update = {}
        for name, (_, dtype, shape), values in zip(names, layout, raw, strict=True):
            own = self._model[name]
            is_bits = (dtype, own.dtype.name) == ("uint16", "bfloat16")
            if shape != own.shape or (name in self._trained and not (is_bits or dtype in _FLOATS)):
                return None
            update[name] = decode_array(values, "bfloat16" if is_bits else dtype, shape)
        return update

    def _flatten(self, arrays: Arrays, out: Any) -> None:
        start = 0
        for name, own in self._trained.items():
            out[start : start + own.size] = arrays[name].ravel()
            start += own.size

    def _unflatten(self, step: Any) -> Arrays:
        update, start = dict(self._first_update), 0
        with np.errstate(over="ignore"):  # The server refuses the infinities, as it should.
            values = self._start + step
            for name, own in self._trained.items():
                update[name] = values[start : start + own.size].reshape(own.shape).astype(own.dtype)
                start += own.size
        return {name: update[name] for name in self._model}
