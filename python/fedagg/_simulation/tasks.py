"""Runs the tasks of simulated clients. This code runs in whichever process is the worker."""

import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

from fedagg._adapter import Adapter
from fedagg._models import Received
from fedagg._scalars import Scalar
from fedagg._simulation import client_state, lost_state
from fedagg._simulation.repeatable import (
    imported_frameworks,
    limiting_threads,
    seed_global_generators,
    seed_tensorflow,
)


class Task(NamedTuple):
    client: int
    config: dict[str, Scalar]
    state: bytes | None  # What the client has kept from its last task.


@dataclass
class TaskResult:
    answer: Any = None  # As an Adapter gives it. It may share memory with the client.
    state: bytes | None = None
    traceback: str | None = None  # Set if the client raised an exception.
    lost_attribute: str | None = None  # One that `fit` has set, and that no later task will see.


@dataclass
class ClientFactory:
    """Makes a new client for each task, so that no result depends on which worker has the task."""

    make_client: Callable[[int], Any]
    named: bool
    seed: int
    threads: int
    has_other_workers: bool
    has_watched_fit: bool = False  # Watching is slow, so each process does it only once.

    def run(self, kind: str, model: Received | None, tasks: Sequence[Task]) -> Iterator[TaskResult]:
        """Yields each task's result. Use or copy it before you take the next."""
        with ExitStack() as stack:
            stack.enter_context(limiting_threads(self.threads))
            for task in tasks:
                yield self._run(kind, model, task, stack)

    def _make(self, index: int, labels: tuple[object, ...], stack: ExitStack) -> Any:
        frameworks = imported_frameworks()
        seed_global_generators(self.seed, "make_client", index)
        # A tf.data pipeline keeps its first seed, and must shuffle differently in each task.
        seed_tensorflow(*labels)
        client = self.make_client(index)
        if frameworks == imported_frameworks():
            return getattr(client, "numpy_client", client)
        # make_client has imported a framework, which was neither seeded nor limited.
        stack.enter_context(limiting_threads(self.threads))
        return self._make(index, labels, stack)

    def _run(self, kind: str, model: Received | None, task: Task, stack: ExitStack) -> TaskResult:
        labels = self.seed, kind, task.client, task.config.get("server_round")
        client = self._make(task.client, labels, stack)
        if task.state is not None:
            client_state.restore(client, task.state)
        is_watched = kind == "fit" and not self.has_watched_fit
        watch = lost_state.AttributeWatch(client) if is_watched else None
        seed_global_generators(*labels)
        result = self._call(client, kind, model, task)
        result.state = client_state.save(client)
        if watch is not None:
            self.has_watched_fit = True
            lost_state.check_state_is_complete(client)
            lost_state.check_state_is_separate(client)
            watch.compare(client)
            del client
            result.lost_attribute = watch.lost_attribute(self.has_other_workers)
        return result

    def _call(self, client: Any, kind: str, model: Received | None, task: Task) -> TaskResult:
        result = TaskResult()

        def keep_traceback(method: str, error: Exception) -> None:
            result.traceback = "".join(traceback.format_exception(error))

        try:
            adapter = Adapter(client, None, self.named, True, keep_traceback)
        except ValueError as error:
            raise ValueError(f"make_client({task.client}): {error}") from None
        if kind == "get_properties":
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
