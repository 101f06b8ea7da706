"""Flower's apps on fedagg, and fedagg's rules in Flower's own server.

`AppClient` runs an app's ClientApp as a client, and `run_app` runs its ServerApp over
`fedagg.serve`.

`FedAgg` replaces a strategy from `flwr.serverapp.strategy`. `LegacyFedAgg` replaces a strategy from
`flwr.server.strategy`. Both take the arguments of `fedagg.Aggregator` and of Flower's FedAvg.
"""

import importlib
from typing import TYPE_CHECKING, Any

from fedagg.flower._rounds import Report

if TYPE_CHECKING:
    from fedagg.flower._app_client import AppClient
    from fedagg.flower._legacy import LegacyFedAgg
    from fedagg.flower._message import FedAgg
    from fedagg.flower._run_app import run_app

__all__ = ["AppClient", "FedAgg", "LegacyFedAgg", "Report", "run_app"]
_MODULES = {
    "AppClient": "_app_client",
    "FedAgg": "_message",
    "LegacyFedAgg": "_legacy",
    "run_app": "_run_app",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, because a release of Flower may have only one of the two APIs.
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
