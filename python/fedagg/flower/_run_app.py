"""Runs a ServerApp in this process, with fedagg as its server."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from flwr.app import Array, ArrayRecord, Context, MetricRecord, RecordDict
from flwr.serverapp.strategy import Result

from fedagg._host import Run
from fedagg._serve import collect, serve_with
from fedagg.flower._agent import plan
from fedagg.flower._agent.server_app import NoStrategyError, Start, run_server_app
from fedagg.flower._project import Project, flatten
from fedagg.flower._records import to_arrays

_ConfigOfRound = Callable[[int], Mapping[str, Any]]


def run_app(path: str | os.PathLike[str], **keywords: Any) -> Run:
    """Runs a Flower app's ServerApp. Where it starts its strategy, `fedagg.serve` runs instead.

    The strategy's settings are the defaults of that run. The app's `evaluate_fn` is called after
    each round, and the app gets Flower's `Result` to go on with.

    Args:
        path: The app's folder or .fab file.
        keywords: As for `fedagg.serve`. `run_config` is a dict that overrides the app's
            configuration. `supernodes` is the address at which SuperNodes may join.

    Raises:
        ValueError: A setting is invalid, or fedagg cannot do what the app's strategy does.
        RunFailedError: The run could not be completed.
    """
    project = Project(path)
    if "run_config" in keywords:
        keywords["run_config"] = flatten(keywords["run_config"] or {})
    checked = collect("run_app", keywords | {"flower_app": path})
    context = Context(0, 1, {}, RecordDict(), checked.settings.read_run_config())
    # The app may change the working directory.
    keywords["flower_app"] = Path(path).resolve()
    runs = []

    def on_start(start: Start) -> Result:
        runner = _Runner(start, keywords)
        runs.append(runner.serve())
        return runner.result(runs[0])

    try:
        run_server_app(project.load("serverapp"), context, on_start)
    except NoStrategyError as error:
        raise ValueError(f"fedagg cannot run the ServerApp of {path}: {error}") from None
    return runs[0]


def _as_record(model: Any) -> ArrayRecord:
    if isinstance(model, Mapping):
        return ArrayRecord({name: Array(array) for name, array in model.items()})
    return ArrayRecord(model)


def _only(config: _ConfigOfRound, lists: bool) -> _ConfigOfRound:
    return lambda round: {k: v for k, v in config(round).items() if isinstance(v, list) == lists}


def _config_hook(config: _ConfigOfRound, given: Any) -> Callable[[int, Any], dict[str, Any]]:
    """Reads the app's config once in each round, because the app may change it as the run goes."""
    latest: dict[int, Mapping[str, Any]] = {}

    def config_of_app(round: int, client: Any) -> dict[str, Any]:
        if round not in latest:
            latest.clear()
            latest[round] = _only(config, lists=False)(round)
        return {**latest[round], **(given(round, client) if callable(given) else given or {})}

    return config_of_app


def _numbers(metrics: Mapping[str, Any]) -> MetricRecord:
    """A MetricRecord holds only numbers and lists of them."""
    return MetricRecord({k: v for k, v in metrics.items() if type(v) in (int, float, list)})


class _Runner:
    def __init__(self, start: Start, keywords: Mapping[str, Any]) -> None:
        self._start = start
        self._keywords = dict(keywords)
        self._first_metrics: Mapping[str, Any] | None = None

    def serve(self) -> Run:
        start, keywords = self._start, self._keywords
        for name, config in (("fit", start.train_config), ("evaluate", start.evaluate_config)):
            keywords[f"{name}_config"] = _config_hook(config, keywords.get(f"{name}_config"))
        is_apps_model = start.arrays is not None and keywords.get("initial_model") is None
        if is_apps_model and start.arrays is not None:
            keywords["initial_model"] = to_arrays(start.arrays)
        if start.evaluate_fn is not None and keywords.get("evaluate") is None:
            keywords["evaluate"] = lambda round, model: self._evaluate(round, _as_record(model))

        def evaluate_first_model() -> None:
            if is_apps_model and start.arrays is not None and start.evaluate_fn is not None:
                self._first_metrics = self._evaluate(0, start.arrays)

        return serve_with("run_app", keywords, self._plan(), evaluate_first_model)

    def _plan(self) -> str:
        """Hooks deliver the configs, except for their lists, which a hook cannot return."""
        start = self._start
        if start.is_legacy:
            fixed = replace(start, train_config=lambda _: {}, evaluate_config=lambda _: {})
        else:
            lists = _only(start.train_config, True), _only(start.evaluate_config, True)
            fixed = replace(start, train_config=lists[0], evaluate_config=lists[1])
        described = plan.plan_of(fixed, 1)
        # The metric functions of the Message API fill the Result. A legacy app gets no result.
        unused = [name for name in described["unused"] if name.endswith("aggregation_fn")]
        warnings = [f"the app's {name} is not run: records have weighted means" for name in unused]
        return plan.to_json(
            described | {"unused": [], "warnings": described["warnings"] + warnings}
        )

    def _evaluate(self, round: int, arrays: ArrayRecord) -> Mapping[str, Any] | None:
        assert self._start.evaluate_fn is not None
        if not self._start.is_legacy:
            metrics = self._start.evaluate_fn(round, arrays)
            return None if metrics is None else dict(metrics)
        outcome = self._start.evaluate_fn(round, arrays.to_numpy_ndarrays(), {})
        return None if outcome is None else {"loss": outcome[0], **outcome[1]}

    def result(self, run: Run) -> Result:
        result = Result(arrays=_as_record(run.model))
        if self._start.is_legacy:
            return result
        if self._first_metrics is not None:
            result.evaluate_metrics_serverapp[0] = _numbers(self._first_metrics)
        for record in (record for record in run.rounds if record["status"] == "ok"):
            round, evaluations = record["round"], record["evaluate"]["clients"]
            result.train_metrics_clientapp[round] = self._combine(
                "train_metrics_aggr_fn", record["fit"]["clients"], record["fit"]["metrics"]
            )
            if evaluations:
                result.evaluate_metrics_clientapp[round] = self._combine(
                    "evaluate_metrics_aggr_fn", evaluations, record["metrics"]
                )
            if metrics := record.get("server", {}).get("metrics"):
                result.evaluate_metrics_serverapp[round] = _numbers(metrics)
        return result

    def _combine(
        self, function_name: str, answers: Mapping[str, Any], means: Mapping[str, Any]
    ) -> MetricRecord:
        """Uses the app's own function for the clients' metrics if it has one, or else the means."""
        strategy = self._start.strategy
        function: Any = getattr(strategy, function_name, None)
        if not plan.is_users(function):
            return _numbers(means)
        key = strategy.weighted_by_key
        replies = [
            RecordDict({"metrics": _numbers({**answer["metrics"], key: answer["num_examples"]})})
            for answer in answers.values()
        ]
        combined: MetricRecord = function(replies, key)
        return combined
