"""Runs a ServerApp in this process, with fedagg as its server."""

import copy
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
from fedagg.flower._agent.strategies import translate
from fedagg.flower._config_changes import ConfigChanges
from fedagg.flower._project import Project, flatten
from fedagg.flower._records import to_arrays, to_record
from fedagg.flower._result import keep_first_metrics, result_of

_ConfigOfRound = Callable[[int], Mapping[str, Any]]
_LISTS_KEY = "fedagg.lists"  # See server/config/run_hooks.h.


def run_app(path: str | os.PathLike[str], *, allow_resume: bool = False, **keywords: Any) -> Run:
    """Runs a Flower app's ServerApp. Where it starts its strategy, `fedagg.serve` runs instead.

    The strategy's settings are the defaults of that run. The app's `evaluate_fn` is called after
    each round, and the app gets Flower's `Result` to go on with.

    Args:
        path: The app's folder or .fab file.
        allow_resume: Lets a run resume although the app gives its strategy functions, such as
            `evaluate_fn`. Their own variables then start again.
        keywords: As for `fedagg.serve`. `run_config` is a dict that overrides the app's
            configuration. `supernodes` is the address at which SuperNodes may join.

    Raises:
        ValueError: A setting is invalid, or fedagg cannot do what the app's strategy does.
        RunFailedError: The run could not be completed.
    """
    project = Project(path)
    project.check_import_is_current("serverapp")
    if "run_config" in keywords:
        keywords["run_config"] = flatten(keywords["run_config"] or {})
    checked = collect("run_app", keywords | {"flower_app": path})
    context = Context(0, 1, {}, RecordDict(), checked.settings.read_run_config())
    for name in ("fit_config", "evaluate_config"):
        if not callable(keywords.get(name)):
            keywords[name] = getattr(checked.settings, name)  # With the entries of a `config` file.
    # The app may change the working directory.
    keywords["flower_app"] = Path(path).resolve()
    runs = []

    def on_start(start: Start) -> Result | None:
        runs.append(_Runner(start, keywords, allow_resume).serve(project.host_script()))
        return None if start.is_legacy else result_of(runs[0], start.strategy)

    try:
        run_server_app(project.load("serverapp"), context, on_start)
    except NoStrategyError as error:
        raise ValueError(f"fedagg cannot run the ServerApp of {path}: {error}") from None
    return runs[0]


def _round_functions(start: Start) -> list[str]:
    """Names the functions that the app has given for its strategy to call in each round."""
    names = ["evaluate_fn"] if start.evaluate_fn else []
    for name in ("on_fit_config_fn", "on_evaluate_config_fn"):
        if getattr(start.strategy, name, None):
            names.append(name)
    return names


def _with_lists_as_json(config: Mapping[str, Any]) -> dict[str, Any]:
    lists = {k: plan.encode_value(k, v) for k, v in config.items() if isinstance(v, list)}
    scalars = {key: value for key, value in config.items() if key not in lists}
    return scalars | {_LISTS_KEY: plan.to_json(lists)} if lists else scalars


class _Runner:
    def __init__(self, start: Start, keywords: Mapping[str, Any], allow_resume: bool) -> None:
        self._start = replace(start, evaluate_fn=None) if keywords.get("evaluate") else start
        self._keywords = dict(keywords)
        self._allow_resume = allow_resume
        self._first_model = start.arrays if keywords.get("initial_model") is None else None
        self._config_changes: ConfigChanges | None = None
        self._is_new_run = False

    def serve(self, host_script: str | None) -> Run:
        start, keywords = self._start, self._keywords
        from_strategy = translate(start.strategy, start.is_legacy)[0].train_config
        keywords["fit_config"] = self._config_hook(
            lambda round: {**start.train_config(round), **from_strategy}, keywords["fit_config"]
        )
        keywords["evaluate_config"] = self._config_hook(
            start.evaluate_config, keywords["evaluate_config"]
        )
        if self._first_model is not None:
            keywords["initial_model"] = to_arrays(self._first_model)
        if start.evaluate_fn is not None:
            keywords["evaluate"] = lambda round, model: self._evaluate(round, to_record(model))
        run = serve_with("run_app", keywords, self._plan(), host_script, self._on_start)
        self._check_may_continue(run.out)  # A run that was already complete does not start.
        return run

    def _check_may_continue(self, out: Path | None) -> None:
        """An app was written for Flower, where its functions see every round in one process."""
        functions = _round_functions(self._start)
        if functions and not self._is_new_run and not self._allow_resume:
            raise ValueError(
                f"{out} holds an earlier run, but any variables that the app's "
                f"{' and '.join(functions)} kept in its rounds are gone, such as a schedule or the "
                "best score. If the app needs none, give allow_resume=True. Otherwise give "
                "another `out`"
            )

    def _on_start(self, run: RunStart) -> None:
        start = self._start
        self._is_new_run = run.resumed_after is None
        self._check_may_continue(run.out)
        assert run.out is not None
        if start.evaluate_fn is not None and not start.is_legacy:
            configs = {"train": start.train_config(0), "evaluate": start.evaluate_config(0)}
            self._config_changes = ConfigChanges(configs, run.out, not self._is_new_run)
        if self._is_new_run:
            keep_first_metrics(run.out, self._evaluate_first_model())

    def _evaluate_first_model(self) -> Mapping[str, Any] | None:
        """Returns the metrics for the Result, which a legacy app does not get."""
        if self._start.evaluate_fn is None or self._first_model is None:
            return None
        metrics = self._evaluate(0, self._first_model)
        return None if self._start.is_legacy else metrics

    def _config_hook(self, config: _ConfigOfRound, given: Any) -> Callable[[int, Any], Any]:
        """Reads the app's config once in each round, because the app may change it as it goes."""
        latest: dict[int, Mapping[str, Any]] = {}

        def config_of_app(round: int, client: Any) -> dict[str, Any]:
            if round not in latest:
                if self._config_changes is not None:
                    self._config_changes.before_round(round)
                latest.clear()
                latest[round] = copy.deepcopy(plan.config_of_round(config, round))
            overrides = given(round, client) if callable(given) else given
            return _with_lists_as_json({**latest[round], **overrides})

        return config_of_app

    def _plan(self) -> str:
        """The plan has empty configs, because the hooks deliver them."""
        start = replace(self._start, train_config=lambda _: {}, evaluate_config=lambda _: {})
        described = plan.plan_of(start, 1)
        described["train"]["configs"] = [{}]  # The hook also delivers FedProx's entry.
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
