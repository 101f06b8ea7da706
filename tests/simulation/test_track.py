"""`python -m fedagg.track`. The results are read back with the trackers' own readers."""

import fcntl
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest
from harness import DEADLINE, ROOT, STEERED, running, wait_for
from synthetic_runs import record, write_losses, write_run

from fedagg.track import main

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
pytest.importorskip("tensorboardX")
accumulators = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
hparams = pytest.importorskip("tensorboard.plugins.hparams.metadata")
mlflow = pytest.importorskip("mlflow")

COMMAND = [sys.executable, "-m", "fedagg.track"]


class TensorBoard:
    def __init__(self, folder):
        self.folder = folder
        self.flags = ["--tensorboard", str(folder)]

    def _events(self, name):
        # Without purging, the reader would not hide a point that was written twice.
        return accumulators.EventAccumulator(
            str(self.folder / name), {"scalars": 0}, purge_orphaned_data=False
        ).Reload()

    def curves(self, name="run"):
        if not (self.folder / name).exists():
            return {}
        events = self._events(name)
        tags = events.Tags()["scalars"]
        return {tag: [(e.step, e.value) for e in events.Scalars(tag)] for tag in tags}

    def settings(self, name="run"):
        content = self._events(name).PluginTagToContent("hparams")[hparams.SESSION_START_INFO_TAG]
        values = hparams.parse_session_start_info_plugin_data(content).hparams
        return {key: value.string_value for key, value in values.items()}


class Mlflow:
    def __init__(self, uri, experiment):
        self.client = mlflow.MlflowClient(uri)
        self.experiment = experiment
        self.flags = ["--mlflow", uri, "--experiment", experiment]

    def runs(self, name="run"):
        if not (experiment := self.client.get_experiment_by_name(self.experiment)):
            return []
        runs = self.client.search_runs([experiment.experiment_id])
        return [run for run in runs if run.info.run_name == name]

    def curves(self, name="run"):
        if not (runs := self.runs(name)):
            return {}
        [run] = runs
        history = {k: self.client.get_metric_history(run.info.run_id, k) for k in run.data.metrics}
        return {key: sorted((m.step, m.value) for m in points) for key, points in history.items()}

    def settings(self, name="run"):
        [run] = self.runs(name)
        return run.data.params


@pytest.fixture(autouse=True)
def _work_in_a_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    """Creating a database takes seconds, so the tests share one. Each has its own experiment."""
    return f"sqlite:///{tmp_path_factory.mktemp('mlflow') / 'mlflow.db'}"


@pytest.fixture
def in_mlflow(database, request):
    return Mlflow(database, request.node.name)


@pytest.fixture
def in_tensorboard(tmp_path):
    return TensorBoard(tmp_path / "logs")


@pytest.fixture(params=["tensorboard", "mlflow"])
def tracker(request):
    return request.getfixturevalue(f"in_{request.param}")


def track(run, tracker, *flags):
    return main([str(run), *tracker.flags, *flags])


@contextmanager
def following(run, tracker, *flags):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    # A shell makes its background jobs ignore SIGINT, and their children inherit that.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with running(*COMMAND, run, *tracker.flags, *flags, **pipes) as process:
            yield process
    finally:
        signal.signal(signal.SIGINT, previous)


def wait_for_losses(tracker, count):
    wait_for(lambda: len(tracker.curves().get("loss", [])) == count)


def losses_of(server):
    return [(line["round"], pytest.approx(line["loss"])) for line in server.rounds()]


def test_it_copies_figures_and_settings_and_a_second_copy_adds_nothing(tracker, tmp_path):
    def line(n):
        metrics = {"accuracy": n / 4, "loss": 9}
        return record(n, {"a": n, "b": 2 * n, "c": 6 * n}, metrics, {"step": 3}, {"f1": 0.5})

    failed = record(2, {"a": 99}, status="failed", reason="no quorum")
    run = write_run(tmp_path / "run", [line(1), failed, line(2)], attack="flip")
    assert track(run, tracker) == 0
    curves = tracker.curves()
    expected = {
        "loss": (3, 6),
        "accuracy": (0.25, 0.5),
        "metrics.loss": (9, 9),
        "fit.step": (3, 3),
        "server.f1": (0.5, 0.5),
        "seconds.total": (2, 2),
        "clients/loss/c": (6, 12),
        "clients/fit.step/a": (3, 3),
        "spread/loss/min": (1, 2),
        "spread/loss/median": (2, 4),
        "spread/loss/max": (6, 12),
    }
    assert {name: curves[name] for name in expected} == {
        name: list(enumerate(values, 1)) for name, values in expected.items()
    }
    assert tracker.settings().items() >= {"attack": "flip", "rule": "fedavg", "rounds": "3"}.items()
    assert track(run, tracker) == 0
    assert tracker.curves() == curves


def test_it_follows_a_server_through_a_kill_and_a_restart_to_the_end(tracker, federation):
    server = federation.serve(*STEERED, "--rounds=4")
    federation.swarm(server, clients=2)
    server.ctl("train", "--rounds=2")
    with following(server.path, tracker, f"--idle-timeout={DEADLINE}") as process:
        wait_for_losses(tracker, 2)
        server.kill()
        assert any("no server is seen" in line for line in process.stderr)
        assert federation.restart(server, "--rounds=4").wait() == 0
        output, _ = process.communicate(timeout=DEADLINE)
    assert (process.returncode, output) == (
        0,
        "copied up to round 4; the run's state is complete\n",
    )
    assert tracker.curves()["loss"] == losses_of(server)


def test_it_waits_for_an_idle_server_but_not_for_a_killed_one(in_mlflow, federation):
    server = federation.serve(*STEERED, "--rounds=4")
    federation.swarm(server, clients=2)
    server.ctl("train", "--rounds=1")
    with following(server.path, in_mlflow, "--idle-timeout=0") as process:
        wait_for_losses(in_mlflow, 1)
        server.ctl("train", "--rounds=1")
        wait_for_losses(in_mlflow, 2)
        assert in_mlflow.runs()[0].info.status == "RUNNING"
        server.kill()
        output, _ = process.communicate(timeout=DEADLINE)
    assert (process.returncode, output) == (0, "copied up to round 2; the run's state is unknown\n")
    assert in_mlflow.runs()[0].info.status == "KILLED"


def test_looking_for_the_server_takes_no_lock(in_tensorboard, tmp_path, monkeypatch, capsys):
    for name in ("flock", "lockf"):
        monkeypatch.setattr(fcntl, name, lambda *_: pytest.fail("a lock was tried"))
    run = write_losses(tmp_path / "run", [1], state="running")
    assert track(run, in_tensorboard, "--idle-timeout=0") == 0
    assert "state is unknown" in capsys.readouterr().out


def test_ctrl_c_keeps_what_was_copied_and_the_same_command_continues(tracker, tmp_path):
    run = write_losses(tmp_path / "run", [4, 3], state="running")
    with following(run, tracker, "--idle-timeout=inf") as process:
        wait_for_losses(tracker, 2)
        process.send_signal(signal.SIGINT)
        _, errors = process.communicate(timeout=DEADLINE)
    assert (process.returncode, "Traceback" in errors) == (130, False)
    write_losses(run, [4, 3, 2])
    assert track(run, tracker) == 0
    assert tracker.curves()["loss"] == [(1, 4), (2, 3), (3, 2)]


def test_a_half_written_line_is_copied_once_it_is_whole(tracker, tmp_path):
    second = record(2, {"a": 3})
    run = write_run(tmp_path / "run", [record(1, {"a": 4}), second[:99]], state="running")
    for rest, count in (("", 1), (second[99:-1], 2), ("\n" + record(3, {"a": 2}), 3)):
        with (run / "rounds.jsonl").open("a") as file:
            file.write(rest)
        assert track(run, tracker, "--once") == 0
        assert tracker.curves()["loss"] == [(1, 4), (2, 3), (3, 2)][:count]


@pytest.mark.parametrize("is_following", [False, True])
def test_rounds_that_a_resumed_run_took_back_leave_the_copy(tracker, tmp_path, is_following):
    run = write_losses(tmp_path / "run", [4, 3, 9], state="running")
    resumed = write_losses(tmp_path / "resumed", [4, 2])

    def resume():
        for name in ("rounds.jsonl", "run.json"):
            (resumed / name).replace(run / name)

    if is_following:
        with following(run, tracker, "--idle-timeout=inf") as process:
            wait_for_losses(tracker, 3)
            resume()
            assert process.wait(DEADLINE) == 0
    else:
        assert track(run, tracker, "--once") == 0
        resume()
        assert track(run, tracker) == 0
    assert tracker.curves()["loss"] == [(1, 4), (2, 2)]
    if isinstance(tracker, Mlflow):
        assert tracker.curves("run (replaced)")["loss"] == [(1, 4), (2, 3), (3, 9)]


def test_an_open_tensorboard_drops_the_points_of_the_earlier_copy(in_tensorboard, tmp_path):
    assert track(write_losses(tmp_path / "run", [4, 3, 9]), in_tensorboard) == 0
    events = accumulators.EventAccumulator(str(in_tensorboard.folder / "run")).Reload()
    assert track(write_losses(tmp_path / "run", [4, 2]), in_tensorboard) == 0
    assert [event.value for event in events.Reload().Scalars("loss")] == [4, 2]


def test_mlflow_keeps_one_of_the_points_that_an_interrupted_copy_sent(in_mlflow, tmp_path):
    run = write_losses(tmp_path / "run", [4, 3])
    assert track(run, in_mlflow) == 0
    in_mlflow.client.delete_tag(in_mlflow.runs()[0].info.run_id, "fedagg.copied")
    assert track(write_losses(run, [4, 3, 2]), in_mlflow) == 0
    assert in_mlflow.curves()["loss"] == [(1, 4), (2, 3), (3, 2)]
    [copy] = in_mlflow.runs()
    assert (copy.data.params["rounds"], copy.data.tags["fedagg.changed.rounds"]) == ("2", "3")
    assert copy.info.status == "FINISHED"


def test_any_name_is_copied_and_values_that_are_no_numbers_are_not(tracker, tmp_path):
    names = ["a@b", "a#b", "../up", "/root", "", "x//y", "n" * 999, "\x1b\n", "val/f1", "größe"]
    metrics = {name: i for i, name in enumerate(names)}
    others = {"nan": "NaN", "inf": "Infinity", "flag": True, "list": [1, 2], "raw": {"hex": "ff"}}
    lines = [
        record(1, {"<a>": 1}, metrics),
        record(2, {"<a>": 1e300, "b": "NaN"}, others | {"seconds.total": 7}),
    ]
    assert track(write_run(tmp_path / "run", lines, **{"a=b": "x" * 9999}), tracker) == 0
    curves = tracker.curves()
    means = {k: v for k, v in curves.items() if not k.startswith(("clients/", "spread/", "sec"))}
    assert means.pop("loss")[1][1] > 1e38
    assert (means.pop("metrics.seconds.total"), curves["seconds.total"][1]) == ([(2, 7)], (2, 2))
    assert sorted(means.values()) == [[(1, i)] for i in range(len(names))]
    assert (means["val/f1"], means["größe"]) == ([(1, 8)], [(1, 9)])


def test_the_number_of_curves_is_limited(tracker, tmp_path, capsys):
    losses = {f"n{i:03}": i for i in range(101)}
    metrics = {f"m{i:03}": i for i in range(300)}
    run = write_run(tmp_path / "run", [record(n, losses, metrics) for n in (1, 2)])
    assert track(run, tracker, "--clients=3") == 0
    curves = tracker.curves()
    assert len(curves) == 200 + 6 + 10 * (3 + 3)
    assert curves["spread/loss/max"] == [(1, 100), (2, 100)]
    assert capsys.readouterr().err.count("only the first") == 3


def test_a_folder_of_the_first_release_gives_the_settings_of_its_checkpoint(tracker, tmp_path):
    run = shutil.copytree(ROOT / "tests/fixtures/release-0.1.0", tmp_path / "run")
    assert track(run, tracker) == 0
    assert tracker.settings()["rule-option"] == "tau=0.5"
    assert tracker.curves()["loss"][0] == (1, pytest.approx(1.90132436))


def test_a_run_does_not_overwrite_the_events_of_another(in_tensorboard, tmp_path, capsys):
    assert track(write_losses(tmp_path / "a/run", [1]), in_tensorboard) == 0
    other = write_losses(tmp_path / "b/run", [2])
    assert track(other, in_tensorboard) == 2
    assert "choose another --name" in capsys.readouterr().err
    assert track(other, in_tensorboard, "--name=b") == 0
    assert [in_tensorboard.curves(name)["loss"] for name in ("run", "b")] == [[(1, 1)], [(1, 2)]]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("rounds.jsonl", "\n{\n", "rounds.jsonl:2: "),
        ("rounds.jsonl", '{"version": 2}\n', "a newer fedagg wrote it"),
        ("rounds.jsonl", '{"version": 1}\n', "rounds.jsonl:1: it is not the record of a round"),
        ("run.json", '{"version": 1}', "run.json: it has no key"),
        ("other.txt", "", "is not a run folder"),
    ],
)
def test_a_damaged_folder_is_named(in_tensorboard, tmp_path, capsys, name, text, cause):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / name).write_text(text)
    assert track(tmp_path / "run", in_tensorboard) == 2
    assert cause in capsys.readouterr().err


def run_after(prologue, *arguments, **variables):
    """Runs the command after some code, without the variables that turn MLflow's telemetry off."""
    code = f"import sys\n{prologue}\nfrom fedagg.track import main\nsys.exit(main())"
    kept = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(
        command, env=kept | variables, capture_output=True, text=True, timeout=DEADLINE
    )


@pytest.mark.parametrize(("extra", "module"), [("mlflow",) * 2, ("tensorboard", "tensorboardX")])
def test_a_missing_library_names_its_extra(tmp_path, extra, module):
    run = write_losses(tmp_path / "run", [1])
    result = run_after(f"sys.modules['{module}'] = None", run, f"--{extra}=target")
    assert (result.returncode, f"pip install 'fedagg[{extra}]'" in result.stderr) == (2, True)


# Ends the process before it looks up or connects to any host except loopback.
ONLY_LOOPBACK = """
import atexit, os
def guard(event, arguments):
    hosts = {"socket.getaddrinfo": lambda: arguments[0], "socket.connect": lambda: arguments[1][0]}
    if event in hosts and hosts[event]() != "127.0.0.1":
        os._exit(99)
sys.addaudithook(guard)
@atexit.register
def report():
    if telemetry := sys.modules.get("mlflow.telemetry"):
        print("telemetry client:", telemetry.get_telemetry_client())
"""


def test_nothing_is_sent_elsewhere(tracker, tmp_path):
    result = run_after(ONLY_LOOPBACK, write_losses(tmp_path / "run", [1]), *tracker.flags)
    assert result.returncode == 0, result.stderr
    assert ("telemetry client: None" in result.stdout) == isinstance(tracker, Mlflow)
    assert tracker.curves()["loss"] == [(1, 1)]


def test_a_tracking_server_that_does_not_answer_is_one_line_of_error(tmp_path):
    run = write_losses(tmp_path / "run", [1])
    with socket.socket() as refusing:  # It is bound, but does not listen.
        refusing.bind(("127.0.0.1", 0))
        uri = f"http://127.0.0.1:{refusing.getsockname()[1]}"
        result = run_after(ONLY_LOOPBACK, run, "--mlflow", uri, MLFLOW_HTTP_REQUEST_MAX_RETRIES="0")
    assert (result.returncode, "Traceback" in result.stderr) == (1, False)
    assert f"error: MLflow: API request to {uri}" in result.stderr


def test_the_manual_has_every_flag(capsys):
    with pytest.raises(SystemExit):
        main(["--help"])
    flags = set(re.findall(r"--[\w-]+", capsys.readouterr().out)) - {"--help"}
    manual = (ROOT / "docs/results.md").read_text()
    assert {flag for flag in flags if f"`{flag}" in manual} == flags != set()
