"""Runs simulated clients on a Ray cluster that already exists."""

import pickle
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from functools import lru_cache
from typing import Any

from fedagg._models import Received
from fedagg._simulation.tasks import ClientFactory, Task, TaskResult
from fedagg._simulation.workers import pickle_factory, run_chunk, run_in_chunks

try:
    import ray
except ImportError as error:
    raise ImportError('workers="ray" needs Ray: pip install "fedagg[ray]"') from error

_RESOURCES = {"num_cpus": "CPU", "num_gpus": "GPU"}


@lru_cache(maxsize=1)
def _fetch_factory(reference: Any) -> ClientFactory:
    """The factory may hold a whole data set, so each of Ray's processes unpickles it only once."""
    factory: ClientFactory = pickle.loads(ray.get(reference))
    return factory


def _run_on_node(
    factory: list[Any], kind: str, model: Received | None, tasks: Sequence[Task]
) -> list[TaskResult]:
    """The factory's reference is in a list, so that Ray does not fetch it for every call."""
    return run_chunk(_fetch_factory(factory[0]), kind, model, tasks)


def _count_slots(needs: Mapping[str, float]) -> int:
    """Returns how many clients fit on the cluster at once."""
    return sum(
        int(min(node["Resources"].get(_RESOURCES[key], 0) / need for key, need in needs.items()))
        for node in ray.nodes()
        if node["Alive"]
    )


def _checked_needs(given: Mapping[str, float] | None, threads: int) -> dict[str, float]:
    has_gpus = ray.cluster_resources().get("GPU", 0) > 0
    needs = {"num_cpus": threads, "num_gpus": int(has_gpus), **(given or {})}
    if needs.keys() != _RESOURCES.keys() or min(needs.values()) < 0 or not any(needs.values()):
        raise ValueError(f"client_resources takes num_cpus and num_gpus, not {given!r}")
    needs = {key: need for key, need in needs.items() if need > 0}
    if _count_slots(needs) == 0:
        raise ValueError(f"client_resources: no node of the Ray cluster has {needs}")
    return needs


class RayCluster:
    """Each chunk of tasks is one of Ray's tasks. It has no state, so Ray may retry it anywhere."""

    def __init__(self, factory: ClientFactory, resources: Mapping[str, float] | None) -> None:
        pickled = pickle_factory(factory)
        self._has_connected = not ray.is_initialized()
        self._running: list[Any] = []
        if self._has_connected:
            ray.init(address="auto")  # This never starts a cluster.
        try:
            self._needs = _checked_needs(resources, factory.threads)
            self._factory = ray.put(pickled)
        except BaseException:
            self.close()
            raise
        # Without max_calls=0, Ray starts a new process for every task that has a GPU.
        options = {"num_cpus": 0, **self._needs, "max_calls": 0, "scheduling_strategy": "SPREAD"}
        self._run = ray.remote(**options)(_run_on_node)

    def run(self, kind: str, model: Received | None, tasks: Sequence[Task]) -> Iterator[TaskResult]:
        shared_model = ray.put(model)

        def submit(chunk: Sequence[Task]) -> Future[list[TaskResult]]:
            reference = self._run.remote([self._factory], kind, shared_model, chunk)
            self._running = [*ray.wait(self._running, num_returns=len(self._running), timeout=0)[1]]
            self._running.append(reference)
            future: Future[list[TaskResult]] = reference.future()
            return future

        yield from run_in_chunks(submit, max(_count_slots(self._needs), 1), model, tasks)
        self._running.clear()

    def close(self) -> None:
        for reference in self._running:
            ray.cancel(reference)
        if self._has_connected:
            ray.shutdown()
