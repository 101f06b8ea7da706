"""Turns the records of rounds.jsonl into named numbers, with a limit on the number of names."""

import hashlib
import logging
import math
import re
import statistics
from collections.abc import Iterable, Mapping
from typing import Any

MAX_FIGURES = 200
MAX_CLIENT_FIGURES = 10
MAX_NAME_LENGTH = 100  # Two names and a prefix must fit into MLflow's 250 characters.
RESERVED_PREFIXES = ("seconds.", "privacy.", "clients/", "spread/")

_log = logging.getLogger("fedagg.track")


def safe_name(name: str) -> str:
    """Returns a name that both trackers accept. Different names stay different."""
    parts = [re.sub(r"[^\w.\- ]|^[. ]|[. ]$", "_", part) or "_" for part in name.split("/")]
    safe = "/".join(parts)
    if safe == name and len(name) <= MAX_NAME_LENGTH:
        return name
    digest = hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:8]
    return f"{safe[: MAX_NAME_LENGTH - 9]}-{digest}"


def _finite(values: Mapping[str, Any]) -> dict[str, float]:
    """Leaves out text, bytes, booleans and lists. In the file, NaN and infinities are text."""
    return {
        name: float(value)
        for name, value in values.items()
        if type(value) in (int, float) and math.isfinite(value)
    }


def _evaluation_figures(results: Mapping[str, Any]) -> dict[str, float]:
    figures = _finite({"loss": results.get("loss")})
    for name, value in _finite(results["metrics"]).items():
        is_taken = name == "loss" or name.startswith(RESERVED_PREFIXES)
        figures[f"metrics.{name}" if is_taken else name] = value
    return figures


def _with_prefix(prefix: str, values: Mapping[str, Any]) -> dict[str, float]:
    return {prefix + name: value for name, value in _finite(values).items()}


class _FirstNames:
    """Admits the first `limit` names that it is offered, and warns once about the others."""

    def __init__(self, limit: int, warning: str) -> None:
        self._limit = limit
        self._warning = warning
        self._names: set[str] = set()

    def admit(self, names: Iterable[str]) -> list[str]:
        """Prefers the loss, and then short names: `accuracy` before `accuracy_class_7`."""
        admitted = []
        for name in sorted(names, key=lambda name: (name != "loss", len(name), name)):
            if name in self._names or len(self._names) < self._limit:
                self._names.add(name)
                admitted.append(name)
            elif self._warning and self._limit > 0:
                _log.warning(self._warning, self._limit)
                self._warning = ""
        return admitted


class FigureChooser:
    """Give it every record from the first on, so that each copy of a run has the same names."""

    def __init__(self, max_clients: int) -> None:
        self._figures = _FirstNames(MAX_FIGURES, "only the first %d figures are copied")
        self._client_figures = _FirstNames(
            MAX_CLIENT_FIGURES, "only the first %d figures are copied for single clients"
        )
        self._clients = _FirstNames(
            max_clients, "only the first %d clients get their own curves: see --clients"
        )

    def figures_of(self, record: Mapping[str, Any]) -> dict[str, float]:
        """Returns the numbers of a round that succeeded, under names that the trackers accept."""
        means = (
            _with_prefix("server.", record.get("server", {"metrics": {}})["metrics"])
            | _with_prefix("fit.", record["fit"]["metrics"])
            | _evaluation_figures(record)
        )
        figures = {safe_name(name): means[name] for name in self._figures.admit(means)}
        figures |= _with_prefix("privacy.", record.get("privacy", {}))
        return figures | _with_prefix("seconds.", record["seconds"]) | self._of_clients(record)

    def _of_clients(self, record: Mapping[str, Any]) -> dict[str, float]:
        by_figure: dict[str, dict[str, float]] = {}
        for client, result in record["fit"]["clients"].items():
            for name, value in _with_prefix("fit.", result["metrics"]).items():
                by_figure.setdefault(name, {})[client] = value
        for client, result in record["evaluate"]["clients"].items():
            for name, value in _evaluation_figures(result).items():
                by_figure.setdefault(name, {})[client] = value

        names = self._client_figures.admit(by_figure)
        clients = self._clients.admit({client for name in names for client in by_figure[name]})
        figures = {}
        for name in names:
            values, figure = by_figure[name], safe_name(name)
            figures[f"spread/{figure}/min"] = min(values.values())
            figures[f"spread/{figure}/median"] = statistics.median_low(values.values())
            figures[f"spread/{figure}/max"] = max(values.values())
            for client in clients:
                if client in values:
                    figures[f"clients/{figure}/{safe_name(client)}"] = values[client]
        return figures
