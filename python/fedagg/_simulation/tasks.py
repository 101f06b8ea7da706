"""Runs the tasks of simulated clients. This code runs in whichever process is the worker."""

import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

from fedagg._adapter import adapt, unwrap
from fedagg._models import Received
from fedagg._scalars import Scalar
from fedagg._simulation import client_state
from fedagg._simulation.generators import find_generators, restoring_generators
from fedagg._simulation.lost_state import AttributeWatch, LostAttributes
from fedagg._simulation.repeatable import (
    imported_frameworks,
    limiting_threads,
    seed_global_generators,
    seed_tensorflow,
)
from fedagg._simulation.shared_generators import SharedGenerators
from fedagg._simulation.state_checks import StateCheck


class Task(NamedTuple):
    client: int
    config: dict[str, Scalar]
    state: client_state.SavedState | None  # What the client has kept from its last task.


@dataclass
class TaskResult:
    answer: Any = None  # As an Adapter gives it. It may share memory with the client.
    state: bytes | None = None
    traceback: str | None = None  # Set if the client raised an exception.
    lost_attributes: LostAttributes | None = None
    missing_generators: Sequence[str] = ()  # The paths of saved generators that the client lacks.


@dataclass
class ClientFactory:
    """Makes a new client for each task, so that no result depends on which worker has the task."""

    make_client: Callable[[int], Any]
    clients: int
    named: bool
    seed: int
    threads: int
    has_other_workers: bool
    node_keys: str  # The keys of its node configuration that a Flower app reports.
    has_watched_fit: bool = False  # Watching is slow, so each process does it only once.
    shared: SharedGenerators | None = None  # Each process finds them before its first task.

    def run(self, kind: str, model: Received | None, tasks: Sequence[Task]) -> Iterator[TaskResult]:
        """Yields each task's result. Use or copy it before you take the next."""
        with ExitStack() as stack:
            stack.enter_context(limiting_threads(self.threads))
            shared = self.shared = self.shared or self._find_shared_generators(stack)
            stack.enter_context(restoring_generators(shared.handles()))
            for task in tasks:
                yield self._run(kind, model, task, shared, stack)

    def _find_shared_generators(self, stack: ExitStack) -> SharedGenerators:
        """Compares the same two clients in every process, so that all find the same generators."""
        first = find_generators(self._make(0, (), stack))
        second = find_generators(self._make(1, (), stack)) if first and self.clients > 1 else {}
        return SharedGenerators(first, second)

    def _make(self, index: int, labels: tuple[object, ...], stack: ExitStack) -> Any:
        frameworks = imported_frameworks()
        seed_global_generators(self.seed, "make_client", index)
        # A tf.data pipeline keeps its first seed, and must shuffle differently in each task.
        seed_tensorflow(*labels)
        client = self.make_client(index)
        if frameworks == imported_frameworks():
            return unwrap(client, {"partition-id": index, "num-partitions": self.clients})
        # make_client has imported a framework, which was neither seeded nor limited.
        stack.enter_context(limiting_threads(self.threads))
        return self._make(index, labels, stack)

    def _run(
        self,
        kind: str,
        model: Received | None,
        task: Task,
        shared: SharedGenerators,
        stack: ExitStack,
    ) -> TaskResult:
        labels = self.seed, kind, task.client, task.config.get("server_round")
        shared.seed(self.seed, "make_client", task.client)
        client = self._make(task.client, labels, stack)
        generators = shared.own_generators(task.client, find_generators(client))
        is_watched = kind == "fit" and not self.has_watched_fit
        check = StateCheck(client) if is_watched else None
        # make_client may keep a generator and give it out again, also in a later simulation.
        with restoring_generators(generators.values()):
            missing = client_state.restore(client, generators, task.state) if task.state else []
            if check is not None:
                check.before_fit(client)
                watch = AttributeWatch(client)
            seed_global_generators(*labels)
            shared.seed(*labels)
            result = self._call(client, kind, model, task)
            result.state = client_state.save(client, generators)
        result.missing_generators = missing
        if check is not None:
            self.has_watched_fit = True
            check.after_fit(client)
            watch.compare(client)
            del client, check
            result.lost_attributes = watch.lost_attributes(self.has_other_workers)
        return result

    def _call(self, client: Any, kind: str, model: Received | None, task: Task) -> TaskResult:
        result = TaskResult()

        def keep_traceback(method: str, error: Exception) -> None:
            result.traceback = "".join(traceback.format_exception(error))

        try:
            adapter = adapt(client, None, self.named, True, keep_traceback)
        except ValueError as error:
            raise ValueError(f"make_client({task.client}): {error}") from None
        if kind == "get_properties":
            adapter.app_settings = {"node_keys": self.node_keys}
            result.answer = adapter.properties()
        elif kind == "get_parameters":
            result.answer = adapter.parameters()
        else:
            method = adapter.fit if kind == "fit" else adapter.evaluate
            result.answer = method(_copy(cast(Received, model)), task.config)
        return result


def _copy(model: Received) -> Received:
    """A client may change or keep the model that it gets."""
    tensors, ordered = model
    return [(name, dtype, shape, raw.copy()) for name, dtype, shape, raw in tensors], ordered
