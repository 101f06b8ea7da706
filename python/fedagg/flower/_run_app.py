"""Runs a ServerApp in this process, with fedagg as its server."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from flwr.app import ArrayRecord, Context, RecordDict
from flwr.serverapp.strategy import Result

from fedagg._host import Run
from fedagg._host import Start as RunStart
from fedagg._serve import collect, serve_with
from fedagg.flower._agent import plan
from fedagg.flower._agent.server_app import NoStrategyError, Start, run_server_app
from fedagg.flower._config_changes import ConfigChanges
from fedagg.flower._project import Project, flatten
from fedagg.flower._records import to_arrays, to_record
from fedagg.flower._result import result_of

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

    def on_start(start: Start) -> Result | None:
        runner = _Runner(start, keywords)
        runs.append(runner.serve())
        return None if start.is_legacy else result_of(runs[0], start.strategy, runner.first_metrics)

    try:
        run_server_app(project.load("serverapp"), context, on_start)
    except NoStrategyError as error:
        raise ValueError(f"fedagg cannot run the ServerApp of {path}: {error}") from None
    return runs[0]


def _only(config: _ConfigOfRound, lists: bool) -> _ConfigOfRound:
    return lambda round: {k: v for k, v in config(round).items() if isinstance(v, list) == lists}


class _Runner:
    def __init__(self, start: Start, keywords: Mapping[str, Any]) -> None:
        self._start = start
        self._keywords = dict(keywords)
        self._first_model = start.arrays if keywords.get("initial_model") is None else None
        self._config_changes: ConfigChanges | None = None
        self.first_metrics: Mapping[str, Any] | None = None

    def serve(self) -> Run:
        start, keywords = self._start, self._keywords
        for name, config in (("fit", start.train_config), ("evaluate", start.evaluate_config)):
            keywords[f"{name}_config"] = self._config_hook(config, keywords.get(f"{name}_config"))
        if self._first_model is not None:
            keywords["initial_model"] = to_arrays(self._first_model)
        if start.evaluate_fn is not None and keywords.get("evaluate") is None:
            keywords["evaluate"] = lambda round, model: self._evaluate(round, to_record(model))
        return serve_with("run_app", keywords, self._plan(), self._on_start)

    def _on_start(self, run: RunStart) -> None:
        start, is_resumed = self._start, run.resumed_after is not None
        if start.evaluate_fn is None:
            return
        if not start.is_legacy and run.out is not None:
            configs = {"train": start.train_config(0), "evaluate": start.evaluate_config(0)}
            self._config_changes = ConfigChanges(configs, run.out, is_resumed)
        if self._first_model is not None and not is_resumed:
            self.first_metrics = self._evaluate(0, self._first_model)

    def _config_hook(self, config: _ConfigOfRound, given: Any) -> Callable[[int, Any], Any]:
        """Reads the app's config once in each round, because the app may change it as it goes."""
        latest: dict[int, Mapping[str, Any]] = {}

        def config_of_app(round: int, client: Any) -> dict[str, Any]:
            if round not in latest:
                if self._config_changes is not None:
                    self._config_changes.before_round(round)
                latest.clear()
                latest[round] = plan.config_of_round(_only(config, lists=False), round)
            return {**latest[round], **(given(round, client) if callable(given) else given or {})}

        return config_of_app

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
        if self._start.is_legacy:
            outcome = self._start.evaluate_fn(round, arrays.to_numpy_ndarrays(), {})
            return None if outcome is None else {"loss": outcome[0], **outcome[1]}
        assert self._config_changes is not None
        self._config_changes.before_round(round)
        metrics = self._start.evaluate_fn(round, arrays)
        self._config_changes.after_evaluation(round)
        return None if metrics is None else dict(metrics)
