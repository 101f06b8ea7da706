"""A Flower or native client. Importing this file loads both libraries but starts neither."""

import importlib
import os
import time
from pathlib import Path
from typing import Any

import flwr.client
import workload
from journal import Journal
from network import PORT, address_of

import fedagg

# Both libraries import these modules on first use. Importing them here saves each forked client
# that time.
for _module in ("fedagg._federation", "flwr.compat.client.app", "numpy.random"):
    importlib.import_module(_module)


class SoakClient(flwr.client.NumPyClient):
    """A client that writes each event to its journal, and also to the driver's pipe."""

    def __init__(self, name: str, folder: Path, pipe: int) -> None:
        self._name = name
        self._journal = Journal(folder / f"clients/{name}.jsonl")
        self._pipe = pipe

    def note(self, event: str, **fields: object) -> None:
        os.write(self._pipe, self._journal.write(event, client=self._name, **fields))

    def get_properties(self, config: dict[str, Any]) -> dict[str, Any]:
        self.note("joined")
        return {"name": self._name}

    def fit(
        self, parameters: list[Any], config: dict[str, Any]
    ) -> tuple[list[Any], int, dict[str, Any]]:
        [model], round_number = parameters, config["server_round"]
        digest = workload.digest(model)
        fit_id = f"{self._name}@{time.monotonic_ns()}"
        self.note("fit", id=fit_id, model_round=round_number - 1, digest=digest)
        update = workload.update(self._name, round_number, digest, model.size)
        time.sleep(workload.fit_seconds(self._name, round_number))
        self.note("fitted")
        return [update], workload.weight(self._name, round_number), {"fit_id": fit_id}

    def evaluate(
        self, parameters: list[Any], config: dict[str, Any]
    ) -> tuple[float, int, dict[str, Any]]:
        [model] = parameters
        self.note("evaluate", model_round=config["server_round"], digest=workload.digest(model))
        time.sleep(workload.EVALUATE_SECONDS)
        self.note("evaluated")
        return float(model[0]), 1, {}

    def on_model(self, model: fedagg.GlobalModel) -> None:
        if model.is_final:
            self.note("final", model_round=model.round, digest=workload.digest(model.parameters[0]))


def run_client(name: str, folder: Path, pipe: int) -> None:
    log = os.open(folder / f"clients/{name}.log", os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)
    os.dup2(log, 1)
    os.dup2(log, 2)
    server = f"{address_of(workload.SERVER)}:{PORT}"
    client = SoakClient(name, folder, pipe)
    if name in workload.FLOWER_CLIENTS:
        flwr.client.start_client(server_address=server, client=client.to_client(), insecure=True)
    else:
        fedagg.start_client(server, client, name=name, on_model=client.on_model)
