import importlib
import json
import shutil
import sys

import numpy as np
import pytest
from harness import ROOT
from harness import fedagg as run_fedagg
from toy_apps import LEGACY_GAIN, legacy_app, message_app, result_in_flower

import fedagg

HOOKS = """
RESULTS = []
CONFIG = ConfigRecord({"lr": 1.0, "factors": [1, 2]})

def evaluate_fn(round, arrays):
    CONFIG["lr"] = 1 / (round + 1)
    CONFIG["factors"] = [1, round + 2]
    if round == 2:
        del CONFIG["factors"]
    return MetricRecord({"sum": float(arrays["w"].numpy().sum())})

def largest_site(replies, weight_key):
    records = [next(iter(reply.metric_records.values())) for reply in replies]
    return MetricRecord({"site": max(records, key=lambda record: record[weight_key])["site"]})
"""


@pytest.fixture
def run_app(join, tmp_path):
    def run(app, sites=2, **keywords):
        keywords |= {"listen": "127.0.0.1:0", "out": tmp_path / "run", "progress": False}
        return fedagg.flower.run_app(
            app, on_listen=lambda address: join(app, address, sites), **keywords
        )

    return run


def test_the_app_gets_the_result_that_flower_gives_it(run_app, tmp_path, monkeypatch):
    app = message_app(
        tmp_path / "app",
        "FedYogi(train_metrics_aggr_fn=largest_site)",
        "train_config=CONFIG, evaluate_fn=evaluate_fn",
        before=HOOKS,
        after="RESULTS.append(result)",
    )
    expected = result_in_flower(app, 2, monkeypatch, rounds=3)
    run = run_app(app, run_config={"rounds": 3})
    result = importlib.import_module("toy").RESULTS[1]

    assert list(result.arrays) == ["w", "b"]
    np.testing.assert_allclose(result.arrays["w"].numpy(), expected.arrays["w"].numpy())
    np.testing.assert_array_equal(run.model["w"], result.arrays["w"].numpy())
    for part in (
        "train_metrics_clientapp",
        "evaluate_metrics_clientapp",
        "evaluate_metrics_serverapp",
    ):
        ours, theirs = getattr(result, part), getattr(expected, part)
        assert list(ours) == list(theirs)
        assert all(dict(ours[round]) == pytest.approx(dict(theirs[round])) for round in theirs)


def test_a_run_resumes_although_the_app_makes_another_first_model(run_app, tmp_path):
    random_model = "def first_model(): return ArrayRecord({'w': Array(np.random.rand(2))})"
    app = message_app(tmp_path / "app", before=random_model)
    first = run_app(app)
    second = run_app(app, rounds=3, fit_config={"lr": 0.0})
    assert second.rounds[:2] == first.rounds
    assert len(second.rounds) == 3
    np.testing.assert_allclose(second.model["w"], first.model["w"])


def test_a_run_is_not_handed_to_a_changed_app(run_app, tmp_path):
    app = message_app(tmp_path / "app")
    run_app(app)
    with pytest.raises(ValueError, match=r"cannot be resumed with .*note=b"):
        run_app(app, sites=0, run_config={"note": "b"}, allow_resume=True)
    message_app(app, start="train_config=ConfigRecord({'lr': 9.0})")
    with pytest.raises(ValueError, match="imported other code as toy: restart Python"):
        run_app(app, sites=0)
    del sys.modules["toy"]
    with pytest.raises(ValueError, match=r"cannot be resumed with .*checksum"):
        run_app(app, sites=0, allow_resume=True)


def test_the_program_does_not_resume_a_run_of_run_app(run_app, federation, tmp_path):
    app = message_app(tmp_path / "app")
    run_app(app)
    other = run_fedagg(
        "serve",
        f"--flower-app={app}",
        f"--out={tmp_path / 'run'}",
        "--rounds=3",
        "--listen=127.0.0.1:0",
    )
    assert (other.returncode, "under run_app" in other.stderr) == (2, True), other.stderr


def test_a_script_in_the_folder_is_not_a_part_of_the_app(join, tmp_path, monkeypatch):
    app = message_app(tmp_path / "app")
    at_sites, script = shutil.copytree(app, tmp_path / "site"), app / "start.py"
    monkeypatch.setattr(sys.modules["__main__"], "__file__", str(script))
    keywords = {"listen": "127.0.0.1:0", "out": tmp_path / "run", "round_timeout": 60}
    keywords["on_listen"] = lambda address: join(at_sites, address)
    for rounds in (1, 2):
        script.write_text(f"rounds = {rounds}")
        sys.modules.pop("toy", None)
        assert len(fedagg.flower.run_app(app, rounds=rounds, **keywords).rounds) == rounds


def test_the_result_of_a_resumed_run_has_the_first_metrics(run_app, tmp_path):
    start = "evaluate_fn=lambda round, _: MetricRecord({'n': round, 'cap': [np.inf]})"
    app = message_app(
        tmp_path / "app", start=start, before="RESULTS = []", after="RESULTS.append(result)"
    )
    run_app(app)
    stored = (ROOT / "tests/fixtures/app_first_metrics-v1.json").read_text()
    assert json.loads((tmp_path / "run/app_first_metrics.json").read_text()) == json.loads(stored)
    run_app(app, rounds=3, allow_resume=True)
    metrics = importlib.import_module("toy").RESULTS[1].evaluate_metrics_serverapp
    assert list(metrics) == [0, 1, 2, 3]
    assert dict(metrics[0]) == {"n": 0, "cap": [np.inf]}


def test_a_schedule_that_evaluate_fn_keeps_resumes(run_app, tmp_path):
    halving = """
    CONFIG, SEEN = ConfigRecord({"lr": 1.0}), []
    def halve(round, arrays):
        SEEN.append(CONFIG["lr"])
        CONFIG["lr"] /= 2
    """
    app = message_app(
        tmp_path / "app", start="train_config=CONFIG, evaluate_fn=halve", before=halving
    )
    run_app(app)
    stored = (ROOT / "tests/fixtures/app_configs-v1.json").read_text()
    assert json.loads((tmp_path / "run/app_configs.json").read_text()) == json.loads(stored)
    del sys.modules["toy"]
    for rounds in (2, 4):
        with pytest.raises(ValueError, match=r"evaluate_fn kept .* give allow_resume=True"):
            run_app(app, rounds=rounds, sites=0)
    run = run_app(app, rounds=4, allow_resume=True)
    assert importlib.import_module("toy").SEEN == [1 / 8, 1 / 16]
    assert run.rounds[2]["fit"]["metrics"]["rate"] == 1 / 8


def test_a_legacy_app_with_a_function_for_its_config_does_not_resume_unasked(run_app, tmp_path):
    app = legacy_app(tmp_path / "app")
    run_app(app)
    with pytest.raises(ValueError, match="on_fit_config_fn kept"):
        run_app(app, rounds=3, sites=0)


def test_a_file_and_a_keyword_override_the_config_of_the_app_and_its_strategy(run_app, tmp_path):
    app = message_app(
        tmp_path / "app", "FedProx(proximal_mu=9.0)", "train_config=ConfigRecord({'lr': 9.0})"
    )
    (tmp_path / "run.yaml").write_text("fit_config: {lr: 0.25}")
    run = run_app(app, config=tmp_path / "run.yaml", fit_config={"proximal-mu": 2.0})
    assert run.rounds[0]["fit"]["metrics"]["rate"] == 2.25


def test_a_function_for_metrics_gets_any_key_and_nan_and_cannot_lose_the_model(run_app, tmp_path):
    functions = """
    RESULTS = []
    client._registered_funcs["evaluate.default"] = lambda message, _: Message(
        RecordDict({"m": MetricRecord({"num-examples": 1, "auc": np.nan})}), reply_to=message)
    def count_nan(replies, key):
        values = [replies[0]["m"]["auc"], replies[1].metric_records["m"]["auc"]]
        return MetricRecord({"nan": int(np.isnan(values).sum())})
    """
    strategy = "FedAvg(train_metrics_aggr_fn=lambda *_: 1 / 0, evaluate_metrics_aggr_fn=count_nan)"
    run_app(
        message_app(tmp_path / "app", strategy, before=functions, after="RESULTS.append(result)")
    )
    (result,) = importlib.import_module("toy").RESULTS
    assert dict(result.evaluate_metrics_clientapp[2]) == {"nan": 2}
    assert dict(result.train_metrics_clientapp[2]) == {}


def test_a_legacy_server_app(run_app, tmp_path):
    evaluate = "evaluate_fn=lambda round, arrays, config: (arrays[0][0], {'round': round})"
    run = run_app(legacy_app(tmp_path / "app", f"dict({evaluate})"))
    assert run.rounds[1]["server"]["metrics"] == pytest.approx(
        {"loss": 10 + LEGACY_GAIN, "round": 2}
    )


def test_a_rule_in_python_replaces_a_strategy_that_is_refused(run_app, tmp_path):
    app = message_app(tmp_path / "app", "QFedAvg(0.1)")
    with pytest.raises(ValueError, match="cannot follow the app's strategy QFedAvg"):
        run_app(app)
    run = run_app(app, sites=3, rule=lambda updates: 0 * updates.array()[0])
    assert not run.model["b"].any()


@pytest.mark.parametrize(
    ("strategy", "after", "keywords", "cause"),
    [
        ("grid.get_node_ids()", "pass", {}, "uses grid.get_node_ids itself"),
        ("FedAvg()", "FedAvg().start(grid, result.arrays)", {}, "a second strategy"),
        ("FedAvg()", "pass", {"run_config": {"round": 1}}, "the nearest is 'rounds'"),
    ],
)
def test_what_cannot_run_is_an_error(run_app, tmp_path, strategy, after, keywords, cause):
    with pytest.raises(ValueError, match=cause):
        run_app(message_app(tmp_path / "app", strategy, after=after), **keywords)
