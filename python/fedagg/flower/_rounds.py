"""The aggregation that both strategies share.

As in fedagg's own server, a bad reply is left out of its round, and a round that fails leaves the
model unchanged.
"""

import inspect
import io
import logging
import math
import warnings
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from fedagg._aggregate import AggregationWarning, Aggregator
from fedagg._layout import Layout

Arrays = dict[str, NDArray[Any]]
Metrics = TypeVar("Metrics")

log = logging.getLogger("flwr")


class Reply(NamedTuple):
    tensors: Mapping[str, bytes]  # Each tensor is in NumPy's npy format.
    weight: object


@dataclass
class Report:
    """Who took part in a round. Clients are identified by their client id or node id."""

    accepted: list[str] = field(default_factory=list)
    rejected: dict[str, str] = field(default_factory=dict)
    kept: list[str] | None = None
    scores: dict[str, float] | None = None


def _decode(npy: bytes) -> NDArray[Any]:
    """Reads an npy file without the copy that `numpy.load` makes."""
    stream = io.BytesIO(npy)
    try:
        first_version = np.lib.format.read_magic(stream) == (1, 0)
        read = (
            np.lib.format.read_array_header_1_0
            if first_version
            else np.lib.format.read_array_header_2_0
        )
        shape, fortran_order, dtype = read(stream)
    except Exception as error:  # Parsing the header can raise any kind of exception.
        raise ValueError(f"a tensor is not in NumPy's npy format: {error}") from error
    values = np.frombuffer(memoryview(npy)[stream.tell() :], dtype)
    return values.reshape(shape, order="F" if fortran_order else "C")


def _decode_all(tensors: Mapping[str, bytes]) -> Arrays:
    return {key: _decode(npy) for key, npy in tensors.items()}


def _checked_weight(weight: object) -> float:
    if not isinstance(weight, Real) or not 0 <= float(weight) < math.inf:
        raise ValueError(f"its weight must be a finite number from 0, not {weight!r}")
    return float(weight)


def _most_common_layout(models: list[Arrays]) -> Arrays:
    """Returns a model that has the most common keys, dtypes and shapes."""
    layouts = [
        frozenset((key, array.dtype.name, array.shape) for key, array in model.items())
        for model in models
    ]
    return models[layouts.index(Counter(layouts).most_common(1)[0][0])]


def metrics_or_none(aggregate_metrics: Callable[[], Metrics]) -> Metrics | None:
    """Returns None on an error, so that one client's bad metrics do not fail the round."""
    try:
        return aggregate_metrics()
    except Exception:
        log.exception("fedagg: the round's metrics could not be aggregated")
        return None


class RoundAggregator:
    def __init__(self, arguments: dict[str, Any]) -> None:
        """Removes the Aggregator's arguments from `arguments`, and leaves the rest for Flower."""
        if any(key.startswith("dp_") for key in arguments):
            raise ValueError(
                "a strategy cannot give differential privacy, because Flower's loop also publishes "
                "the clients' metrics: use fedagg.serve or fedagg.simulate"
            )
        self._robust = arguments.get("rule", "fedavg") != "fedavg" or bool(arguments.get("pre"))
        own_keys = arguments.keys() & inspect.signature(Aggregator).parameters.keys()
        self.arguments = {key: arguments.pop(key) for key in own_keys}
        self.aggregator = Aggregator(**self.arguments)
        self.min_clients = max(self.aggregator.least_updates, 2)  # Flower's default is 2.
        self.sent: Mapping[str, bytes] = {}
        self.report = Report()

    def aggregate(self, replies: Mapping[str, Reply], rejected: Mapping[str, str]) -> Arrays | None:
        """Returns the next model, or None if there is none.

        `rejected` has the reason for each reply that the caller has already rejected.
        """
        self.report = Report(rejected=dict(rejected))
        try:
            return self._aggregate(replies) if replies or rejected else None
        except ValueError as error:
            log.error("fedagg: the round failed, and the model is unchanged: %s", error)
            return None
        finally:
            for name, reason in self.report.rejected.items():
                log.warning("fedagg: the update of %s is left out: %r", name, reason)

    def _aggregate(self, replies: Mapping[str, Reply]) -> Arrays:
        report = self.report
        models, weights = {}, {}
        for name, reply in sorted(replies.items()):  # Ties must not depend on who answered first.
            try:
                weights[name] = _checked_weight(reply.weight)
                models[name] = _decode_all(reply.tensors)
            except ValueError as error:
                report.rejected[name] = str(error)
        reference = self._reference(list(models.values()))
        layout = Layout(
            reference or _most_common_layout([*models.values(), {}]), order=(), gpu=None
        )
        for name in list(models):
            try:
                layout.read(models[name])
                models[name] = {str(key): models[name][str(key)] for key in layout.order}
            except ValueError as error:
                report.rejected[name] = str(error)
                del models[name]

        names = list(models)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "update .* is left out", AggregationWarning)
            outcome = self.aggregator.aggregate(
                models.values(),
                weights=[weights[name] for name in names],
                reference=reference or None,
                names=names,
                scores=self._robust,
            )
        report.rejected |= {names[index]: reason for index, reason in outcome.rejected.items()}
        report.accepted = [name for name in names if name not in report.rejected]
        if outcome.scores is not None:
            scored = dict(zip(names, outcome.scores, strict=True))
            report.scores = {name: scored[name] for name in report.accepted}
        if outcome.kept is not None:
            report.kept = [names[index] for index in outcome.kept]
            log.info("fedagg: kept %s of %s updates", len(report.kept), len(report.accepted))
        return outcome.model

    def _reference(self, models: list[Arrays]) -> Arrays:
        """Returns the model that was sent to the clients.

        Where it has integers and most replies have floats, the integers were only placeholders.
        They are converted to those floats.
        """
        floats = {
            key: array.dtype
            for key, array in _most_common_layout([*models, {}]).items()
            if array.dtype.kind == "f"
        }
        return {
            key: array.astype(floats[key]) if key in floats and array.dtype.kind in "iub" else array
            for key, array in _decode_all(self.sent).items()
        }
