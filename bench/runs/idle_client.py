"""A client on the Python SDK that does no training: `idle_client.py SERVER MODEL NAME [CERTS]`.

Like a PyTorch client, it answers each fit with arrays of its own, which the SDK must copy.
"""

import sys
from pathlib import Path
from typing import Any

from state_dicts import MODELS, StateDict

import fedagg


class IdleClient:
    def __init__(self, model: StateDict) -> None:
        self._model = model

    def get_parameters(self, config: dict[str, Any]) -> StateDict:
        return self._model

    def fit(
        self, parameters: StateDict, config: dict[str, Any]
    ) -> tuple[StateDict, int, dict[str, Any]]:
        return self._model, 100, {}


def main(server: str, model: str, name: str, certs: str | None = None) -> None:
    tls: dict[str, Any] = {}
    if certs is not None:
        folder = Path(certs)
        tls = {
            "ca": folder / "ca.pem",
            "certificate": folder / f"clients/{name}.pem",
            "key": folder / f"clients/{name}.key",
        }
    client = IdleClient(MODELS[model](int(name)))
    fedagg.start_client(server, client, name=name, **tls)


if __name__ == "__main__":
    main(*sys.argv[1:])
