"""Translates Flower's strategies into fedagg's rules and optimisers."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

# A subclass may replace these methods without changing what a run does.
_HARMLESS_METHODS = {"summary"}


class UnknownStrategyError(ValueError):
    """fedagg has no rule that does what the strategy does."""


@dataclass
class Method:
    """How a strategy aggregates. The first six fields are the flags of the same names."""

    rule: str = "fedavg"
    byzantine: int | None = None
    pre: list[str] = field(default_factory=list)
    rule_option: dict[str, Any] = field(default_factory=dict)
    optimizer: str = "none"
    optimizer_option: dict[str, Any] = field(default_factory=dict)
    train_config: dict[str, Any] = field(default_factory=dict)  # What it adds to each config.
    warnings: list[str] = field(default_factory=list)


def _momentum(strategy: Any) -> Method:
    if not strategy.server_opt:
        return Method()
    options = {"learning_rate": strategy.server_learning_rate, "momentum": strategy.server_momentum}
    return Method(optimizer="fedavgm", optimizer_option=options)


def _adaptive(optimizer: str, *keys: str) -> Callable[[Any], Method]:
    def translate(strategy: Any) -> Method:
        options = {key: getattr(strategy, key) for key in (*keys, "tau")}
        options |= {"learning_rate": strategy.eta, "flower": True}
        return Method(optimizer=optimizer, optimizer_option=options)

    return translate


def _trimmed_mean(strategy: Any) -> Method:
    return (
        Method("trimmed-mean", rule_option={"beta": strategy.beta}) if strategy.beta else Method()
    )


def _krum(byzantine: int, keep: int) -> Method:
    if keep <= 1:
        return Method("krum", byzantine)
    return Method("multi-krum", byzantine, rule_option={"keep": keep, "weighted": True})


def _require_flowers(function: Any, name: str) -> None:
    if getattr(function, "__name__", "") != name or not function.__module__.startswith("flwr."):
        raise UnknownStrategyError("Bulyan has another way to select updates than Krum")


def _bulyan(strategy: Any) -> Method:
    _require_flowers(strategy.selection_rule, "select_multikrum")
    warning = "Flower's Bulyan picks its updates all at once, and bulyan picks them one at a time"
    return Method("bulyan", strategy.num_malicious_nodes, warnings=[warning])


def _legacy_bulyan(strategy: Any) -> Method:
    _require_flowers(strategy.first_aggregation_rule, "aggregate_krum")
    return Method("bulyan", strategy.num_malicious_clients)


def _own(strategy: Any) -> Method:
    """Translates a strategy from fedagg.flower, which has the arguments of an Aggregator."""
    settings = dict(strategy._rounds.arguments)
    pre = settings.pop("pre", ())
    method = Method(
        settings.pop("rule", "fedavg"),
        settings.pop("byzantine", None),
        [pre] if isinstance(pre, str) else list(pre),
        dict(settings.pop("options", None) or {}),
        settings.pop("optimizer", None) or "none",
        dict(settings.pop("optimizer_options", None) or {}),
    )
    if not isinstance(method.rule, str):
        raise UnknownStrategyError("its rule is a Python function")
    method.warnings = [f"the strategy's {key} is not used: give it as a flag" for key in settings]
    return method


_IN_BOTH_APIS: dict[str, Callable[[Any], Method]] = {
    "FedAvg": lambda _: Method(),
    "FedAvgM": _momentum,
    "FedAdam": _adaptive("fedadam", "beta_1", "beta_2"),
    "FedYogi": _adaptive("fedyogi", "beta_1", "beta_2"),
    "FedAdagrad": _adaptive("fedadagrad", "beta_1"),
    "FedMedian": lambda _: Method("median"),
    "FedTrimmedAvg": _trimmed_mean,
}
_MESSAGE_API = _IN_BOTH_APIS | {
    "FedProx": lambda s: Method(train_config={"proximal-mu": s.proximal_mu}),
    "Krum": lambda s: _krum(s.num_malicious_nodes, 1),
    "MultiKrum": lambda s: _krum(s.num_malicious_nodes, s.num_nodes_to_select),
    "Bulyan": _bulyan,
    "FedAgg": _own,
}
_LEGACY_API = _IN_BOTH_APIS | {
    "FedProx": lambda s: Method(train_config={"proximal_mu": s.proximal_mu}),
    "Krum": lambda s: _krum(s.num_malicious_clients, s.num_clients_to_keep),
    "Bulyan": _legacy_bulyan,
    "LegacyFedAgg": _own,
}


def _replaced_methods(strategy: Any, base: type) -> list[str]:
    return [
        name
        for name in dir(base)
        if callable(getattr(base, name))
        and not name.startswith("__")
        and name not in _HARMLESS_METHODS
        and (name in vars(strategy) or getattr(type(strategy), name) is not getattr(base, name))
    ]


def translate(strategy: Any, is_legacy: bool) -> tuple[Method, str | None]:
    """Returns the nearest method, and why it does not do the same as the strategy, if so.

    A subclass or a wrapper has the method of the strategy that it builds on. That keeps the
    optimiser and the config when the user replaces the rule.
    """
    libraries = ("flwr.", "fedagg.flower.")
    base = next((c for c in type(strategy).__mro__ if c.__module__.startswith(libraries)), object)
    known = _LEGACY_API if is_legacy else _MESSAGE_API
    if base.__name__ not in known:
        inner = getattr(strategy, "strategy", None)
        method = Method() if inner is None else translate(inner, is_legacy)[0]
        if base.__name__.startswith(("DifferentialPrivacy", "DPFedAvg")):
            return method, "fedagg would not clip or add noise, so the run would NOT be private"
        return method, "fedagg has no rule that does the same"
    try:
        method = known[base.__name__](strategy)
    except UnknownStrategyError as error:
        return Method(), str(error)
    replaced = _replaced_methods(strategy, base)
    return method, f"it has its own {' and '.join(replaced)}" if replaced else None
