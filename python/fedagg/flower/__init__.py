"""Strategies that use fedagg's rules inside Flower's own server.

`FedAgg` replaces a strategy from `flwr.serverapp.strategy`. `LegacyFedAgg` replaces a strategy from
`flwr.server.strategy`. Both take the arguments of `fedagg.Aggregator` and of Flower's FedAvg.
"""

import importlib
from typing import TYPE_CHECKING, Any

from fedagg.flower._rounds import Report

if TYPE_CHECKING:
    from fedagg.flower._legacy import LegacyFedAgg
    from fedagg.flower._message import FedAgg

__all__ = ["FedAgg", "LegacyFedAgg", "Report"]
_MODULES = {"FedAgg": "_message", "LegacyFedAgg": "_legacy"}


def __getattr__(name: str) -> Any:
    # Imported on first use, because a release of Flower may have only one of the two APIs.
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
