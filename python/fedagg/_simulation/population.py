"""Answers the server's tasks for all simulated clients, and keeps what lasts between tasks."""

import logging
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fedagg._models import Received
from fedagg._scalars import Scalar, Value
from fedagg._simulation import client_state
from fedagg._simulation.attackers import Attackers, ObservedRound
from fedagg._simulation.generators import find_generators
from fedagg._simulation.lost_state import LostAttributes
from fedagg._simulation.repeatable import derive_seed, seed_global_generators
from fedagg._simulation.state_store import ATTACK, StateStore, stage_of
from fedagg._simulation.tasks import Task
from fedagg._simulation.workers import Workers

if TYPE_CHECKING:
    from fedagg._federation import TaskBatch

Request = tuple[int, dict[str, Scalar]]  # A client, and the config of its task.


def _round_of(requests: Sequence[Request]) -> int:
    return int(requests[0][1]["server_round"])


class Population:
    def __init__(
        self,
        workers: Workers,
        attackers: Attackers | None,
        states: StateStore,
        seed: int,
        log: Callable[[int, str], None],
    ) -> None:
        self._workers = workers
        self._attackers = attackers
        self._seed = seed
        self._log = log
        self._states = states
        self._properties: dict[int, dict[str, Value]] = {}
        self._reported: set[str] = set()
        # If clients run in this process, an empty batch finds their shared generators. That must
        # happen now, before a hook can draw from one and so change its seeds.
        list(workers.run("get_properties", None, []))
        if attackers is not None and (state := states.load(ATTACK)):
            client_state.restore(attackers.attack, find_generators(attackers.attack), state)

    def run_tasks(self, batch: "TaskBatch") -> None:
        requests, model = batch.tasks(), batch.copy_model()
        if batch.kind in ("fit", "evaluate"):
            self._states.enter_stage(stage_of(_round_of(requests), batch.kind == "evaluate"))
        attackers = self._attackers
        is_attacked = attackers is not None and any(c in attackers.clients for c, _ in requests)
        if attackers is not None and is_attacked and batch.kind == "fit" and model and model[0]:
            self._run_attacked_fits(batch, model, requests, attackers)
        else:
            for position, answer in enumerate(self._answers(batch.kind, model, requests)):
                batch.answer(position, answer)
        self._states.commit()

    def properties_of(self, client: int) -> dict[str, Value]:
        """Makes the client to ask it, but only once."""
        if client not in self._properties:
            [answer] = self._answers("get_properties", None, [(client, {})])
            self._properties[client] = answer if isinstance(answer, dict) else {}
        return self._properties[client]

    def _run_attacked_fits(
        self, batch: "TaskBatch", model: Received, requests: list[Request], attackers: Attackers
    ) -> None:
        """If no honest client gives a step, the attackers train and look at their own steps."""
        hostile = [i for i, (client, _) in enumerate(requests) if client in attackers.clients]
        honest = [i for i, (client, _) in enumerate(requests) if client not in attackers.clients]
        observed = ObservedRound(model, batch.buffers, max(len(honest), len(hostile)))
        for positions in (honest, hostile):
            answers = self._answers("fit", model, [requests[i] for i in positions])
            for position, answer in zip(positions, answers, strict=True):
                observed.add(requests[position][0], answer)
                batch.answer(position, answer)
            if observed.names:
                break
        else:
            return
        round = _round_of(requests)
        seed_global_generators(self._seed, "attack", round)
        random = np.random.default_rng(derive_seed(self._seed, "attack", round))
        forged = observed.forge(attackers.attack, len(hostile), round, random)
        for position, answer in zip(hostile, forged, strict=True):
            batch.answer(position, answer)
        if state := client_state.save(attackers.attack, find_generators(attackers.attack)):
            self._states.save(ATTACK, state)

    def _answers(
        self, kind: str, model: Received | None, requests: Sequence[Request]
    ) -> Iterator[Any]:
        tasks = [Task(client, config, self._states.load(client)) for client, config in requests]
        for task, result in zip(tasks, self._workers.run(kind, model, tasks), strict=True):
            if result.state and not (task.state and task.state.pickled == result.state):
                self._states.save(task.client, result.state)
            if result.traceback is not None:
                self._report_once(
                    f"{kind} {str(result.answer).partition(':')[0]}",
                    logging.ERROR,
                    f"{kind} of client {task.client} failed:\n{result.traceback.rstrip()}",
                )
            if result.lost_attributes is not None:
                self._warn_of(result.lost_attributes)
            if result.missing_generators:
                self._report_once(
                    "missing generator",
                    logging.WARNING,
                    f"client {task.client} no longer has the random generator "
                    f"{result.missing_generators[0]}; if it was moved, it starts again",
                )
            yield result.answer

    def _warn_of(self, lost: LostAttributes) -> None:
        if not lost.is_client_kept:
            why = "each task gets a new client; only self.state is kept from one task to the next"
        elif self._states.has_earlier_rounds:
            why = "a resumed simulation restores only self.state"
        else:
            return
        message = f"fit changes {', '.join(lost.paths)}, but {why}"
        self._report_once("lost attributes", logging.WARNING, message)

    def _report_once(self, topic: str, level: int, message: str) -> None:
        if topic not in self._reported:
            self._reported.add(topic)
            self._log(level, message)
