"""Makes the Result that a ServerApp expects from its strategy."""

import json
import logging
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from flwr.app import MetricRecord, RecordDict
from flwr.serverapp.strategy import Result

from fedagg._host import Run
from fedagg.flower import _stored
from fedagg.flower._agent.plan import is_users
from fedagg.flower._records import to_record

_FIRST_METRICS = "app_first_metrics.json"
_NOT_FINITE = ("NaN", "Infinity", "-Infinity")  # A round's record has these as text.


class _Reply(RecordDict):
    """A reply's only MetricRecord. The server does not keep its key, so any key finds it."""

    def __getitem__(self, key: str) -> Any:
        return super().__getitem__("metrics")

    @property
    def metric_records(self) -> Any:
        return defaultdict(lambda: self["metrics"], self)


def _restored(value: Any) -> Any:
    if isinstance(value, list):
        return [float(entry) if entry in _NOT_FINITE else entry for entry in value]
    return float(value) if value in _NOT_FINITE else value


def _numbers(metrics: Mapping[str, Any]) -> MetricRecord:
    """A MetricRecord holds only numbers and lists of them."""
    values = {key: _restored(value) for key, value in metrics.items()}
    return MetricRecord({k: v for k, v in values.items() if not isinstance(v, bool | str | dict)})


def _combine(
    strategy: Any, function_name: str, answers: Mapping[str, Any], means: Mapping[str, Any]
) -> MetricRecord:
    """Uses the app's own function for the clients' metrics if it has one, or else the means."""
    function: Any = getattr(strategy, function_name, None)
    if not is_users(function):
        return _numbers(means)
    key = strategy.weighted_by_key
    replies = [
        _Reply({"metrics": _numbers({**answer["metrics"], key: answer["num_examples"]})})
        for answer in answers.values()
    ]
    try:
        combined: MetricRecord = function(replies, key)
    except Exception:  # The run is over, and the app must still get its model.
        message = "the app's %s failed, so its Result has no metrics for one round"
        logging.getLogger("fedagg").exception(message, function_name)
        return MetricRecord()
    return combined


def keep_first_metrics(out: Path, metrics: Mapping[str, Any] | None) -> None:
    """Stores what the app's evaluate_fn gave for the first model, which no round's record has."""
    text = json.dumps(metrics, default=lambda number: number.tolist())  # For NumPy's numbers.
    _stored.write(out / _FIRST_METRICS, "metrics", json.loads(text, parse_constant=str))


def result_of(run: Run, strategy: Any) -> Result:
    assert run.out is not None
    result = Result(arrays=to_record(run.model))
    if (first_metrics := _stored.read(run.out / _FIRST_METRICS, "metrics")) is not None:
        result.evaluate_metrics_serverapp[0] = _numbers(first_metrics)
    for record in (record for record in run.rounds if record["status"] == "ok"):
        round, fit, evaluations = record["round"], record["fit"], record["evaluate"]["clients"]
        result.train_metrics_clientapp[round] = _combine(
            strategy, "train_metrics_aggr_fn", fit["clients"], fit["metrics"]
        )
        if evaluations:
            result.evaluate_metrics_clientapp[round] = _combine(
                strategy, "evaluate_metrics_aggr_fn", evaluations, record["metrics"]
            )
        if metrics := record.get("server", {}).get("metrics"):
            result.evaluate_metrics_serverapp[round] = _numbers(metrics)
    return result
