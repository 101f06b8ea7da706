"""Federated aggregation, plain or Byzantine-robust, near the speed of memory."""

import importlib
from types import ModuleType

from fedagg import _native, attacks
from fedagg._adapter import GlobalModel
from fedagg._aggregate import AggregationWarning, Aggregator, Outcome, aggregate
from fedagg._client import TurnedAwayError, start_client
from fedagg._errors import RunFailedError
from fedagg._hooks import ClientInfo
from fedagg._host import Run
from fedagg._partition import partition
from fedagg._privacy import Privacy
from fedagg._rule import Updates
from fedagg._serve import serve
from fedagg._simulation.fleet import Device
from fedagg._simulation.simulate import simulate

__all__ = [
    "AggregationWarning",
    "Aggregator",
    "ClientInfo",
    "Device",
    "GlobalModel",
    "Outcome",
    "Privacy",
    "Run",
    "RunFailedError",
    "TurnedAwayError",
    "Updates",
    "aggregate",
    "attacks",
    "hardware_properties",
    "partition",
    "serve",
    "simulate",
    "start_client",
]
__version__ = _native.VERSION


def hardware_properties() -> dict[str, bool | bytes | float | int | str]:
    """Returns this machine's hardware properties.

    A Flower client can return them from `get_properties`. `start_client` reports them by itself.
    """
    return dict(_native.hardware_properties())


def __getattr__(name: str) -> ModuleType:
    if name == "flower":  # Imported on first use, because it needs Flower.
        return importlib.import_module("fedagg.flower")
    raise AttributeError(f"module 'fedagg' has no attribute {name!r}")
