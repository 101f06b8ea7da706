"""Runs the tasks of simulated clients. This code runs in whichever process is the worker."""

import pickle
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

from fedagg._adapter import Adapter
from fedagg._models import Received
from fedagg._scalars import Scalar
from fedagg._simulation.lost_state import AttributeWatch
from fedagg._simulation.repeatable import limiting_threads, seed_global_generators


class Task(NamedTuple):
    client: int
    config: dict[str, Scalar]
    state: bytes | None  # The client's `state` after its last task, pickled.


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

    def _make(self, index: int, stack: ExitStack) -> Any:
        had_torch = "torch" in sys.modules
        seed_global_generators(self.seed, "make_client", index)
        client = self.make_client(index)
        if had_torch or "torch" not in sys.modules:
            return getattr(client, "numpy_client", client)
        # make_client has imported PyTorch, which was neither seeded nor limited.
        stack.enter_context(limiting_threads(self.threads))
        return self._make(index, stack)

    def _run(self, kind: str, model: Received | None, task: Task, stack: ExitStack) -> TaskResult:
        client = self._make(task.client, stack)
        if task.state is not None:
            client.state = pickle.loads(task.state)
        watch = AttributeWatch(client) if kind == "fit" and not self.has_watched_fit else None
        seed_global_generators(self.seed, kind, task.client, task.config.get("server_round"))
        result = self._call(client, kind, model, task)
        if hasattr(client, "state") and not callable(client.state):
            import cloudpickle

            result.state = cloudpickle.dumps(client.state)
        if watch is not None:
            self.has_watched_fit = True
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
