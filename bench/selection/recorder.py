"""Measures a simulation's model at fixed intervals of virtual time."""

from typing import Any

import perceptron
from devices import FIRST_RARE_CLASS

TEST_INTERVAL = 30


class Recorder:
    """Give `evaluate` and `on_round` to the simulation as hooks."""

    def __init__(self, initial_model: perceptron.Model) -> None:
        # Each row has the seconds, the rounds so far, the accuracy, the accuracy on the rare
        # classes, and the share of accepted updates that were reserved.
        self.rows: list[tuple[float, ...]] = []
        self._model = self._next_model = initial_model
        self._seconds = 0.0
        self._rounds = self._accepted = self._reserved = 0

    def evaluate(self, round: int, model: perceptron.Model) -> None:
        self._next_model = model

    def on_round(self, record: dict[str, Any]) -> None:
        """The times that have passed during this attempt get the model from before it."""
        self._seconds += record["seconds"]["total"]
        times = range(TEST_INTERVAL * (len(self.rows) + 1), int(self._seconds) + 1, TEST_INTERVAL)
        if times:
            figures = self._measure()
            self.rows += [(time, *figures) for time in times]
        if record["status"] == "ok":
            self._model, self._rounds = self._next_model, record["round"]
            chosen = record["selection"]["chosen"]
            self._accepted += len(record["accepted"])
            self._reserved += sum("reserved" in chosen[name] for name in record["accepted"])

    def _measure(self) -> tuple[float, ...]:
        images, labels = perceptron.load()[1]
        correct = perceptron.is_correct(self._model, images, labels)
        rare = correct[labels >= FIRST_RARE_CLASS]
        return self._rounds, correct.mean(), rare.mean(), self._reserved / max(self._accepted, 1)
