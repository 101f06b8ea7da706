"""What hooks see and decide, and how a run ends when one fails: in serve and in simulate."""

import json
import os
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from harness import RunFolder
from toy import Adder, Learner, model_bytes, multi_krum, succeeded

import fedagg


def test_each_client_gets_its_own_configuration(run):
    result = run(
        fit_config=lambda round, client: {"rate": round * 10 ** int(client.name)},
        evaluate_config=lambda round, client: {"who": client.name, "server_round": round},
        round_key=["epoch"],
    )
    assert result.model[0] == pytest.approx([(1 + 2 + 3) * (1 + 20 + 300) / 3] * 3)
    last = result.rounds[-1]
    assert last["fit"]["clients"]["1"]["metrics"] == {"rate": 30, "server_round": 3, "epoch": 3}
    assert last["evaluate"]["clients"]["2"]["metrics"]["who"] == "2"


def test_a_class_overrides_the_hook(run):
    result = run(
        Learner,
        rounds=1,
        class_={"large": "size > 21"},
        class_config={"large": {"rate": 5}},
        fit_config=lambda round, client: {"rate": 1},
        select=lambda round, clients: [c.name for c in clients if c.history["class"] == "large"],
    )
    assert result.rounds[0]["selected"] == ["2"]

    class Sized(Adder):
        def get_properties(self, config):
            return {"size": self.index}

    result = run(
        Sized,
        rounds=1,
        class_={"large": "size > 1"},
        class_config={"large.rate": 5},
        fit_config=lambda round, client: {"rate": 2},
    )
    rates = [fit["metrics"]["rate"] for fit in result.rounds[0]["fit"]["clients"].values()]
    assert rates == [2, 2, 5]


def test_select_sees_properties_and_history_and_may_choose_a_small_cohort(run):
    seen = []

    def least_used(round, clients):
        seen.append({c.name: (c.properties["size"], c.history["used"]) for c in clients})
        return [min(clients, key=lambda client: client.history["used"]).name]

    result = run(Learner, 5, select=least_used)
    assert [record["accepted"] for record in result.rounds] == [["0"], ["1"], ["2"]]
    assert seen[2] == {"0": (20, 1), "1": (21, 1), "2": (22, 0), "3": (23, 0), "4": (24, 0)}
    passed_over = result.rounds[0]["selection"]["passed_over"]
    assert passed_over == {"not selected by the hook": ["1", "2", "3", "4"]}


def test_a_history_has_the_values_of_clients_json(run):
    seen = {}

    def evaluate_config(round, client):
        seen[client.name] = client.history
        return {}

    result = run(Learner, out="run", class_={"all": "size > 0"}, evaluate_config=evaluate_config)
    stored = RunFolder(result.out).fleet()["clients"]["1"]
    # The last round was not over when the hook ran.
    stored |= {"accepted": 2, "used": 2, "last_used": 2}
    assert seen["1"] == {key: stored[key] for key in seen["1"]}
    assert len(seen["1"]) == 12


def test_a_cohort_that_is_too_small_for_the_rule_fails_the_run(run):
    with pytest.raises(fedagg.RunFailedError, match="hook gave 2 clients, but median needs 3"):
        run(rule="median", select=lambda round, clients: clients[:2])


def test_evaluate_gets_a_copy_of_each_model_and_can_stop_the_run_early(run):
    def evaluate(round, model):
        value = model[0][0].copy()
        model[0][:] = np.nan
        return {"error": abs(value - 4), "round": round}

    result = run(rounds=9, evaluate=evaluate, minimize="server.error", patience=2)
    assert [record["server"]["metrics"]["error"] for record in result.rounds] == [2, 0, 2, 4]
    assert result.rounds[-1]["best"]["round"] == 2
    assert result.model[0].tolist() == [8, 8, 8]


def test_hooks_run_in_order_on_one_thread_that_is_not_the_callers(run):
    calls, threads = [], set()

    def note(*call):
        calls.append(call)
        threads.add(threading.get_ident())

    def rule(updates):
        note("rule")
        return updates.weighted_mean(updates.weights)

    result = run(
        clients=1,
        rounds=2,
        rule=rule,
        select=lambda round, clients: note("select", round) or clients,
        fit_config=lambda round, client: note("fit", round) or {},
        evaluate=lambda round, model: note("evaluate", round),
        on_round=lambda record: note("record", record),
    )
    assert calls == [
        call
        for n, record in enumerate(result.rounds, 1)
        for call in [("select", n), ("fit", n), ("rule",), ("evaluate", n), ("record", record)]
    ]
    assert len(threads) == 1
    assert threading.get_ident() not in threads


def test_a_rule_of_ones_own_gives_the_bytes_of_the_built_in_rule(run):
    settings = {"byzantine": 1, "optimizer": "fedadam", "pre": ["clip"], "deterministic": True}
    settings["rule_option"] = {"max_norm": 2}
    own = run(Learner, 6, rule=multi_krum, **settings)
    built_in = run(Learner, 6, rule="multi-krum", **settings)
    assert model_bytes(own) == model_bytes(built_in)
    assert own.model["steps"] == 3
    assert own.rounds[0]["rule"] == "multi_krum"
    assert sorted(own.rounds[0]["kept"]) == sorted(built_in.rounds[0]["kept"])


def failing_hooks(is_broken):
    """Hooks that do their ordinary work, except that one raises in round 2."""
    rounds_done = [0]

    def check(hook, round):
        if is_broken(hook) and round == 2:
            raise ZeroDivisionError("a secret")

    def rule(updates):
        check("rule", rounds_done[0] + 1)
        return updates.trimmed_mean(0)

    def on_round(record):
        rounds_done[0] = record["round"]
        check("on_round", record["round"])

    return {
        "rule": rule,
        "select": lambda round, clients: check("select", round) or clients,
        "fit_config": lambda round, client: check("fit_config", round) or {"rate": round},
        "evaluate_config": lambda round, client: check("evaluate_config", round) or {},
        "evaluate": lambda round, model: check("evaluate", round) or {"first": model[0][0]},
        "on_round": on_round,
    }


@pytest.mark.parametrize("hook", failing_hooks(None))
def test_an_exception_reaches_the_caller_and_the_run_resumes(run, hook):
    with pytest.raises(ZeroDivisionError, match="a secret") as raised:
        run(out="run", **failing_hooks(lambda name: name == hook))
    assert raised.value.__notes__ == [
        f"The run is saved. To continue with it, give out='{Path.cwd() / 'run'}'."
    ]
    summary = json.loads(Path("run/run.json").read_text())
    assert summary["state"] == "failed"
    assert summary["reason"] == f"the {hook} hook raised ZeroDivisionError"
    assert summary["round"] == (2 if hook in ("evaluate_config", "evaluate", "on_round") else 1)

    result = run(out="run", **failing_hooks(lambda name: False))
    assert result.model[0].tolist() == [12, 12, 12]
    assert [record["server"]["metrics"]["first"] for record in succeeded(result)] == [2, 6, 12]
    assert [record["loss"] for record in succeeded(result)] == [2, 6, 12]


@pytest.mark.parametrize("hook", failing_hooks(None))
def test_a_hook_that_never_returns_ends_the_run(run, hook, monkeypatch, caplog):
    monkeypatch.setattr(fedagg._hooks, "_STOP_SECONDS", 0.1)
    released = threading.Event()
    try:
        with pytest.raises(TimeoutError, match=f"the {hook} hook did not return within 0.3 s"):
            run(out="run", hook_timeout=0.3, **{hook: lambda *arguments: released.wait()})
    finally:
        released.set()
    assert json.loads(Path("run/run.json").read_text())["state"] == "failed"
    assert f"the {hook} hook is still running" in caplog.text


def test_a_hook_that_is_running_python_code_is_stopped_with_the_run(run, caplog):
    ended = []

    def evaluate(round, model):
        try:
            while True:
                time.sleep(0.01)
        finally:
            ended.append(round)

    with pytest.raises(TimeoutError):
        run(evaluate=evaluate, hook_timeout=0.3)
    assert ended == [1]
    assert "still running" not in caplog.text


def test_an_attempt_that_is_cut_short_does_not_change_later_cohorts(run):
    def least_selected(round, clients):
        return sorted(clients, key=lambda client: client.history["selected"])[:1]

    with pytest.raises(ZeroDivisionError):
        run(
            out="run",
            select=least_selected,
            fit_config=lambda round, client: {"x": 1 / (round - 2)},
        )
    result = run(out="run", select=least_selected)
    assert [record["selected"] for record in succeeded(result)] == [["0"], ["1"], ["2"]]


def test_a_hook_may_change_the_working_directory(run, tmp_path):
    assert run(out="run", on_round=lambda record: os.chdir("/")).out == tmp_path / "run"


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"fit_config": lambda r, c: None}, "result of fit_config: expected a dict, not a None"),
        ({"fit_config": lambda r, c: {"sizes": [1, 2]}}, "'sizes' is a list"),
        ({"evaluate_config": lambda r, c: {"x": "y" * 2**21}}, "`evaluate_config`: .* the limit"),
        ({"select": lambda r, c: "0"}, "select must return a list of names"),
        ({"select": lambda r, c: [0]}, "select returned 0, which is no name"),
        ({"select": lambda r, c: c, "clients_per_round": 2}, "3 clients, but clients_per_round"),
        ({"evaluate": lambda r, m: 0.5}, "evaluate must return a dict"),
        ({"rule": lambda updates: None}, "a rule must return .* or 3 values, not a NoneType"),
    ],
)
def test_a_wrong_result_is_an_error_that_names_the_hook(run, keywords, message):
    with pytest.raises(ValueError, match=message):
        run(**keywords)


def test_updates_cannot_be_used_after_their_round(run):
    kept = []
    run(rounds=1, rule=lambda updates: kept.append(updates) or updates.trimmed_mean(1))
    with pytest.raises(RuntimeError, match="the round is over"):
        kept[0].distances()
