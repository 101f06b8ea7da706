"""Writes the plan of a ServerApp as the JSON that server/flower_app/app_plan.cc reads."""

import json
import math
from collections.abc import Callable, Mapping
from typing import Any

from .server_app import NoStrategyError, Start
from .strategies import translate

_METRIC_FUNCTIONS = (
    *("train_metrics_aggr_fn", "evaluate_metrics_aggr_fn"),
    *("fit_metrics_aggregation_fn", "evaluate_metrics_aggregation_fn"),
)


def is_users(function: object) -> bool:
    """Whether a strategy's function is set, and is not one of Flower's defaults."""
    module = getattr(function, "__module__", None) or ""
    return function is not None and not module.startswith("flwr.")


def encode_value(key: str, value: Any) -> Any:
    """Returns a config's value in a form that JSON can hold."""
    if isinstance(value, bytes):
        return {"bytes": list(value)}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    for entry in value if isinstance(value, list) else [value]:
        is_finite = not isinstance(entry, float) or math.isfinite(entry)
        if not isinstance(entry, bool | int | float | str) or not is_finite:
            raise NoStrategyError(
                f"its config's {key!r} has a {type(entry).__name__} that no plan can hold"
            )
    return list(value) if isinstance(value, list) else value


def decode_value(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return bytes(value["bytes"]) if "bytes" in value else float(value["float"])


def config_of_round(config: Callable[[int], Any], round: int) -> dict[str, Any]:
    """Refuses a config whose own `server_round` the server would replace with another number."""
    entries = dict(config(round))
    if (own := entries.get("server_round", round)) not in (round, str(round)):
        raise NoStrategyError(f"it sets server_round to {own} in round {round}; use another key")
    return entries


def _configs(config: Callable[[int], Any], added: Mapping[str, Any], rounds: int) -> list[Any]:
    """Returns the config of each round, or only one config if all are the same."""
    configs = [
        {
            key: encode_value(key, value)
            for key, value in {**config_of_round(config, round), **added}.items()
        }
        for round in range(1, rounds + 1)
    ]
    return configs[:1] if configs.count(configs[0]) == len(configs) else configs


def _setting(strategy: Any, default: Any, *names: str) -> Any:
    """Looks through wrappers, such as those for differential privacy."""
    while strategy is not None:
        for name in names:
            if hasattr(strategy, name):
                return getattr(strategy, name)
        strategy = getattr(strategy, "strategy", None)
    return default


def unused_functions(start: Start) -> list[str]:
    """Names the app's functions that only run where the ServerApp runs to its end."""
    names = ["evaluate_fn"] if start.evaluate_fn else []
    return names + [n for n in _METRIC_FUNCTIONS if is_users(_setting(start.strategy, None, n))]


def plan_of(start: Start, rounds: int | None) -> dict[str, Any]:
    """`rounds` is the number of rounds that the server's flags ask for, if they do."""
    strategy = start.strategy
    method, refusal = translate(strategy, start.is_legacy)
    if start.unsupported:
        refusal = f"it runs under the app's own {' and '.join(start.unsupported)}"
    if not _setting(strategy, True, "accept_failures"):
        method.warnings.append("accept_failures=False is not used: --quorum decides instead")
    count = max(rounds or start.rounds, 1)
    return {
        "strategy": type(strategy).__name__,
        "refusal": refusal,
        "legacy": start.is_legacy,
        "rule": method.rule,
        "byzantine": method.byzantine,
        "pre": method.pre,
        "rule_option": method.rule_option,
        "optimizer": method.optimizer,
        "optimizer_option": method.optimizer_option,
        "rounds": start.rounds,
        "timeout": start.timeout if start.timeout and math.isfinite(start.timeout) else None,
        "min_nodes": _setting(strategy, 2, "min_available_nodes", "min_available_clients"),
        "train": {
            "fraction": _setting(strategy, 1, "fraction_train", "fraction_fit"),
            "minimum": _setting(strategy, 2, "min_train_nodes", "min_fit_clients"),
            "configs": _configs(start.train_config, method.train_config, count),
        },
        "evaluate": {
            "fraction": _setting(strategy, 1, "fraction_evaluate"),
            "minimum": _setting(strategy, 2, "min_evaluate_nodes", "min_evaluate_clients"),
            "configs": _configs(start.evaluate_config, {}, count),
        },
        "arrays_key": _setting(strategy, "arrays", "arrayrecord_key"),
        "config_key": _setting(strategy, "config", "configrecord_key"),
        "weight_key": _setting(strategy, "num-examples", "weighted_by_key"),
        "warnings": method.warnings,
        "unused": unused_functions(start),
    }


def to_json(plan: Mapping[str, Any]) -> str:
    return json.dumps(plan, allow_nan=False, default=lambda number: number.item())  # For NumPy's.


def plan_as_json(
    capture: Callable[[], Start], rounds: int | None, client_app: Callable[[], Any]
) -> str:
    """An app that has no plan gives only the reason, and the kind of its ClientApp."""
    try:
        return to_json(plan_of(capture(), rounds))
    except NoStrategyError as error:
        return to_json({"no_plan": str(error), "legacy": has_client_fn(client_app())})


def has_client_fn(client_app: Any) -> bool:
    return client_app._call is not None
