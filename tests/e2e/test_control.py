import json
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import (
    DEADLINE,
    FEDAGG,
    STEERED,
    Constant,
    RunFolder,
    exit_codes,
    fedagg,
    floats,
    request,
    wait_for,
)


class Noting(Constant):
    """A client that writes each model that it evaluates to a file."""

    def evaluate(self, parameters, config):
        Path(self.properties["notes"]).write_text(f"{config['server_round']} {parameters[0][0]}")
        return 3.0, 1, {"accuracy": 0.5}


def test_every_step_with_both_kinds_of_client(federation, tmp_path):
    server = federation.serve(
        "--wait-for-commands", "--rounds=5", "--evaluate-every=0", "--keep-checkpoints=2"
    )
    notes = tmp_path / "notes"
    flower = federation.flower(server, Noting("f", [floats(1)], notes=str(notes)))
    native = federation.swarm(server, size=1)
    assert server.ctl("start") == "ready after round 0, with 2 clients\n"
    assert server.ctl("train", "--rounds=1") == "trained to round 1\n"
    assert len(server.rounds()) == 1
    (first,) = server.model()[0]

    assert server.ctl("sync") == "sent the model of round 1 to 2 clients\n"
    assert notes.read_text() == f"1 {first}"
    evaluation = json.loads(server.ctl("eval", "--json"))["evaluation"]
    assert evaluation["loss"] == pytest.approx((3 + abs(first - 2)) / 2)
    assert json.loads((server.path / "evaluations.jsonl").read_text()) == evaluation
    saved = Path(server.ctl("save").strip())
    model = (server.path / "model.safetensors").read_bytes()

    assert server.ctl("train") == "trained to round 5\n"
    assert saved.read_bytes() == model
    again = json.loads(server.ctl("train", "--json"))
    assert (again["trained"], again["complete"]) == (0, True)
    assert server.ctl("stop") == "stopped after round 5\n"
    assert not (server.path / "control.json").exists()
    assert native.results() == {"n0": (5, server.model()[0][0])}
    assert (server.wait(), exit_codes([flower])) == (0, [0])


def test_an_ordinary_run_stops_cleanly_and_can_be_resumed_at_once(federation):
    flags = ["--rounds=1000000", "--http=127.0.0.1:0"]
    server = federation.serve(*flags)
    native = federation.swarm(server, clients=2, milliseconds=20)
    wait_for(lambda: server.state()["round"] > 1)
    assert "only 'stop'" in server.ctl("save", status=1)
    done = json.loads(server.ctl("stop", "--json"))["round"]
    again = federation.restart(server, *flags, f"--http={server.url[7:-1]}")
    assert again.state()["round"] == done
    assert [record["status"] for record in server.rounds()] == ["ok"] * done
    assert {fits for fits, _ in native.results().values()} == {done}
    assert server.wait() == 0


def test_stop_before_any_client_leaves_a_folder_that_can_be_used(federation):
    server = federation.serve()
    assert server.ctl("stop") == "stopped after round 0\n"
    assert server.wait() == 0
    again = federation.serve("--rounds=1", out=server.path)
    federation.swarm(again, clients=2).results()
    assert again.wait() == 0


def test_a_copy_of_the_folder_does_not_lead_to_the_server(federation, tmp_path):
    server = federation.serve(*STEERED)
    assert server.address
    wait_for((server.path / "run.json").exists)
    copy = shutil.copytree(server.path, tmp_path / "copy")
    run = fedagg("ctl", "stop", copy, "--connect-timeout=1ms")
    assert (run.returncode, "no server is running" in run.stderr) == (1, True)
    assert server.state()["phase"] == "idle"


def test_a_step_that_fails_says_why_and_exits_1(federation):
    server = federation.serve(*STEERED, "--min-clients=1", "--max-failed-rounds=1")
    federation.flower(server, Constant("a", [floats(float("nan"))]))
    assert "evaluate is not implemented" in server.ctl("eval", status=1)
    assert "round 1 failed 1 time" in server.ctl("train", status=1)
    assert server.wait() == 1
    gone = fedagg("ctl", "stop", server.path, "--connect-timeout=1ms")
    assert (gone.returncode, "no server is running" in gone.stderr) == (1, True)


@pytest.mark.parametrize("how", ["stop", "terminate", "kill"])
def test_a_step_that_is_cut_short_is_no_success(federation, how):
    server = federation.serve(*STEERED)
    with ThreadPoolExecutor() as pool:
        training = pool.submit(server.ctl, "train", status=1)
        wait_for(lambda: server.state()["phase"] == "gathering")
        assert "busy with 'train'" in server.ctl("sync", status=1)
        server.ctl("stop") if how == "stop" else getattr(server.process, how)()
        assert {"stop": "stopped first", "terminate": "SIGTERM", "kill": "no answer"}[
            how
        ] in training.result()


def test_a_complete_run_can_be_served_again_to_evaluate_it(federation):
    first = federation.serve("--rounds=2")
    federation.swarm(first, clients=2).results()
    assert first.wait() == 0
    command = """--evaluate-command=echo '{"round": '$FEDAGG_ROUND'}'"""
    again = federation.serve("--rounds=2", "--wait-for-commands", command, out=first.path)
    federation.swarm(again, clients=2)
    assert re.fullmatch(
        r"round 2  evaluations 2/2  loss \S+  server.round 2.0000\n", again.ctl("eval")
    )


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "one of start, train"),
        (["dance", "run"], "one of start, train"),
        (["stop"], "name one run"),
        (["save", "run", "--rounds=2"], "only train"),
        (["stop", "127.0.0.1:0"], "needs the admin token"),
    ],
)
def test_bad_usage_exits_2(words, cause):
    run = fedagg("ctl", *words)
    assert (run.returncode, cause in run.stderr) == (2, True), run.stderr


@pytest.mark.heavy
def test_the_demo_can_be_watched_and_steered(federation, tmp_path):
    command = [FEDAGG, "demo", "--wait-for-commands", "--log-format=json", f"--out={tmp_path}"]
    demo = federation.enter_context(
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    )
    federation.callback(demo.terminate)
    url = re.fullmatch(r"watch it at (\S+)\n", demo.stdout.readline())[1]
    assert fedagg("ctl", "train", tmp_path, "--rounds=2").returncode == 0
    assert "<title>fedagg</title>" in request(url)[1]
    assert 'fedagg_rounds_total{status="ok"} 2\n' in request(url + "metrics")[1]
    assert "2 of 10 rounds done" in fedagg("status", url).stdout
    assert fedagg("ctl", "stop", tmp_path).returncode == 0
    log = demo.communicate(timeout=DEADLINE)[1]
    assert (demo.returncode, len(RunFolder(tmp_path).rounds())) == (0, 2)
    assert {json.loads(line)["level"] for line in log.splitlines()} == {"info"}
