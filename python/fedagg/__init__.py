"""Federated aggregation, plain or Byzantine-robust, near the speed of memory."""

import importlib
from types import ModuleType

from fedagg import _native
from fedagg._aggregate import AggregationWarning, Aggregator, Outcome, aggregate
from fedagg._client import GlobalModel, RunFailedError, TurnedAwayError, start_client

__all__ = [
    "AggregationWarning",
    "Aggregator",
    "GlobalModel",
    "Outcome",
    "RunFailedError",
    "TurnedAwayError",
    "aggregate",
    "hardware_properties",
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
