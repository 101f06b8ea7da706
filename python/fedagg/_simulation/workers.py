"""The places where simulated clients run: this process, or a pool of other processes."""

import copy
import os
import pickle
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import Protocol

from fedagg._models import Received
from fedagg._simulation import pickling
from fedagg._simulation.repeatable import restoring_global_generators
from fedagg._simulation.tasks import ClientFactory, Task, TaskResult

# Tasks go to a worker in chunks, to share the cost of sending the model. The results of one chunk
# take at most about this much memory.
_CHUNK_BYTES = 4 << 20
_MAX_CHUNK_TASKS = 256

Submit = Callable[[Sequence[Task]], Future[list[TaskResult]]]


class Workers(Protocol):
    def run(self, kind: str, model: Received | None, tasks: Sequence[Task]) -> Iterator[TaskResult]:
        """Yields the results in the order of the tasks."""

    def close(self) -> None:
        """Gives up any tasks that are still running."""


class ThisProcess:
    def __init__(self, factory: ClientFactory) -> None:
        self._factory = factory

    def run(self, kind: str, model: Received | None, tasks: Sequence[Task]) -> Iterator[TaskResult]:
        with restoring_global_generators():
            yield from self._factory.run(kind, model, tasks)

    def close(self) -> None:
        pass


def pickle_factory(factory: ClientFactory) -> bytes:
    try:
        return pickling.dumps(factory)
    except (pickle.PicklingError, TypeError) as error:
        raise ValueError(f"make_client cannot be sent to workers: {error}") from error


def run_chunk(
    factory: ClientFactory, kind: str, model: Received | None, tasks: Sequence[Task]
) -> list[TaskResult]:
    """The results are copied, because clients often return views of one network that they share."""
    return [copy.deepcopy(result) for result in factory.run(kind, model, tasks)]


def run_in_chunks(
    submit: Submit, workers: int, model: Received | None, tasks: Sequence[Task]
) -> Iterator[TaskResult]:
    """Keeps a few chunks for each worker under way, so that results cannot pile up in memory."""
    model_bytes = sum(raw.nbytes for *_, raw in model[0]) if model else 0
    size = min(len(tasks) // (4 * workers), _CHUNK_BYTES // max(model_bytes, 1), _MAX_CHUNK_TASKS)
    size = max(size, 1)
    futures: deque[Future[list[TaskResult]]] = deque()
    for start in range(0, len(tasks), size):
        futures.append(submit(tasks[start : start + size]))
        if len(futures) > 3 * workers:
            yield from futures.popleft().result()
    while futures:
        yield from futures.popleft().result()


_factory_of_worker: ClientFactory | None = None


def _start_worker(parent: int, pickled_factory: bytes) -> None:
    global _factory_of_worker

    def exit_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # A terminal sends Ctrl-C to the workers too.
    threading.Thread(target=exit_with_parent, daemon=True).start()
    _factory_of_worker = pickle.loads(pickled_factory)


def _run_in_worker(kind: str, model: Received | None, tasks: Sequence[Task]) -> list[TaskResult]:
    assert _factory_of_worker is not None
    return run_chunk(_factory_of_worker, kind, model, tasks)


class LocalProcesses:
    """The processes are started fresh, and not forked, so they may use CUDA and threads."""

    def __init__(self, factory: ClientFactory, count: int) -> None:
        import loky

        self._count = count
        self._pool = loky.ProcessPoolExecutor(
            count, initializer=_start_worker, initargs=(os.getpid(), pickle_factory(factory))
        )

    def run(self, kind: str, model: Received | None, tasks: Sequence[Task]) -> Iterator[TaskResult]:
        def submit(chunk: Sequence[Task]) -> Future[list[TaskResult]]:
            future: Future[list[TaskResult]] = self._pool.submit(_run_in_worker, kind, model, chunk)
            return future

        return run_in_chunks(submit, self._count, model, tasks)

    def close(self) -> None:
        self._pool.shutdown(kill_workers=True)
