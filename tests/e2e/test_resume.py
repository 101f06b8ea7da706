"""Resuming a run, early stopping, and the --evaluate-command."""

import json
import resource
import shutil
import signal
import sys
import time

import numpy as np
import pytest
from harness import ROOT, fedagg, wait_for
from safetensors import safe_open

STATEFUL = ["--rule=centered-clipping", "--rule-option=tau=0.5", "--optimizer=fedadam"]


def finish(federation, *flags, clients=2, **options):
    server = federation.serve(*flags, **options)
    swarm = federation.swarm(server, clients=clients)
    assert swarm.wait() == server.wait() == 0
    return server


def model_bytes(run):
    return (run.path / "model.safetensors").read_bytes()


def test_sigterm_stops_cleanly_and_clients_wait_for_the_next_start(federation):
    flags = ["--rounds=20", "--deterministic", *STATEFUL]
    first = federation.serve(*flags)
    swarm = federation.swarm(first, clients=2, milliseconds=50)
    wait_for(lambda: "updates" in first.output())
    first.process.send_signal(signal.SIGTERM)
    assert first.wait() == 1
    second = federation.restart(first, *flags)
    assert swarm.wait() == second.wait() == 0
    assert "resuming" in second.log()
    assert [r["round"] for r in second.rounds() if r["status"] == "ok"] == list(range(1, 21))
    assert second.fleet()["clients"]["n1"]["accepted"] == 20
    assert model_bytes(second) == model_bytes(finish(federation, *flags))


def test_clients_back_off_while_a_stopped_server_waits_for_a_fit(federation, start_from_zeros):
    server = federation.serve("--min-clients=2", "--shutdown-timeout=5m", *start_from_zeros(4))
    swarm = federation.swarm(server, clients=1)
    federation.peer(server).introduce("busy").expect("fit")
    stopped = time.monotonic()
    server.process.send_signal(signal.SIGTERM)
    wait_for(lambda: swarm.log().count("lost the server") >= 6)
    # The five waits double from 0.1 s, and each may be shortened by half.
    assert time.monotonic() - stopped > 1.5


def test_a_finished_run_is_left_alone_or_taken_further(federation):
    first = finish(federation, "--rounds=2")
    before = {path: path.read_bytes() for path in first.path.rglob("*") if path.is_file()}
    again = fedagg("serve", "--listen=127.0.0.1:0", "--rounds=2", "--out", first.path)
    assert again.returncode == 0
    assert "complete already" in again.stderr
    assert {path: path.read_bytes() for path in before} == before
    further = finish(federation, "--rounds=3", out=first.path)
    assert [record["round"] for record in further.rounds()] == [1, 2, 3]


def test_a_configuration_that_does_not_fit_is_refused(federation, start_from_zeros):
    run = finish(federation, "--rounds=1", "--seed=1", "--optimizer=fedavgm")
    for flags, cause in [
        (["--optimizer=fedadam"], "made with --optimizer fedavgm"),
        (["--rule=median"], "cannot be resumed with --rule median"),
        (["--seed=2"], "made with --seed 1"),
        (["--deterministic"], "made with no --deterministic"),
        (["--optimizer-option=learning_rate=0.5"], "made with no --optimizer-option"),
        (start_from_zeros(9), "made with no --initial-model"),
    ]:
        refused = fedagg(
            "serve", "--listen=127.0.0.1:0", "--optimizer=fedavgm", *flags, "--out", run.path
        )
        assert refused.returncode == 2
        assert cause in refused.stderr


def test_a_mistyped_figure_can_be_corrected(federation):
    flags = ["--evaluate-command=echo '{\"acc\": 1}'"]
    first = finish(federation, *flags, "--rounds=1", "--maximize=server.accuracy")
    assert "it has loss, server.acc" in first.log()
    second = finish(federation, *flags, "--rounds=2", "--maximize=server.acc", out=first.path)
    assert round_of(second.path / "best.safetensors") == 2
    refused = fedagg("serve", "--listen=127.0.0.1:0", "--out", first.path)
    assert "cannot be resumed with" in refused.stderr


def test_no_disk_space_to_spill_stops_the_run_and_blames_no_client(federation, start_from_zeros):
    flags = ["--rounds=1", "--rule=median", "--memory-budget=16MiB", *start_from_zeros(1 << 20)]
    first = federation.serve(*flags, "--quorum=3")
    swarms = [federation.swarm(first, clients=2)]
    wait_for((first.path / "clients.json").exists)
    resource.prlimit(first.process.pid, resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
    swarms.append(federation.swarm(first, first=2))
    assert first.wait() == 1
    assert "error   cannot spill" in first.log()
    assert "no usable update" not in first.log()
    assert f"to resume, give --out {first.path}" in first.log()
    second = federation.restart(first, *flags)
    assert [process.wait() for process in (second, *swarms)] == [0, 0, 0]
    assert len(second.rounds()[-1]["accepted"]) == 3


def test_after_a_truncated_checkpoint_the_one_before_is_used(federation):
    flags = ["--rounds=3", "--deterministic", *STATEFUL]
    run = finish(federation, *flags)
    expected = model_bytes(run)
    (run.path / "checkpoints/000003.model.safetensors").write_bytes(expected[:-1])
    again = finish(federation, *flags, out=run.path)
    assert "the checkpoint of round 3 cannot be used" in again.log()
    assert model_bytes(again) == expected


@pytest.mark.parametrize("fixture", ["checkpoint-v1", "checkpoint-v2", "release-0.1.0"])
def test_a_checkpoint_of_each_format_version_resumes(federation, tmp_path, fixture):
    flags = ["--rounds=4", "--deterministic", *STATEFUL]
    shutil.copytree(ROOT / "tests/fixtures" / fixture, tmp_path / "old")
    resumed = finish(federation, *flags, out=tmp_path / "old")
    assert "after round 2" in resumed.log()
    assert resumed.fleet()["clients"]["n0"]["accepted"] == 4
    np.testing.assert_allclose(resumed.model(), finish(federation, *flags).model(), rtol=1e-5)


def test_a_round_that_format_version_one_left_unevaluated_gets_its_whole_record(
    federation, tmp_path
):
    folder = shutil.copytree(ROOT / "tests/fixtures/checkpoint-v1", tmp_path / "old")
    stored = json.loads((folder / "checkpoints/000002.json").read_text())["unevaluated"]
    resumed = finish(federation, "--rounds=2", "--deterministic", *STATEFUL, out=folder)
    _, record = resumed.rounds()
    assert (record["round"], record["status"]) == (2, "ok")
    assert record["fit"]["clients"] == stored["accepted"]
    for key in ("attempt", "selected", "selection", "rejected", "late", "scores"):
        assert record[key] == stored[key]
    assert record["timeline"][:2] == stored["timeline"]
    assert list(record["evaluate"]["clients"]) == ["n0", "n1"]
    assert json.loads((folder / "checkpoints/000002.json").read_text())["version"] == 2


def round_of(path):
    with safe_open(path, "numpy") as file:
        return int(file.metadata()["fedagg.round"])


def test_the_federated_loss_picks_the_best_model_and_stops_the_run(federation):
    run = finish(federation, "--rounds=50", "--patience=3")
    losses = [record["loss"] for record in run.rounds()]
    assert round_of(run.path / "best.safetensors") == np.argmin(losses) + 1 == len(losses) - 3
    assert "stopping early" in run.log()


def test_a_command_evaluates_each_model_and_can_stop_the_run(federation, tmp_path):
    (tmp_path / "evaluate.py").write_text(
        "import json, os\n"
        "from safetensors.numpy import load_file\n"
        "print('chatter\\n' * 400_000)\n"
        "first = float(load_file(os.environ['FEDAGG_MODEL'])['w'][0])\n"
        "print(json.dumps({'first': first, 'score': -abs(int(os.environ['FEDAGG_ROUND']) - 2)}))\n"
    )
    run = finish(
        federation,
        f"--evaluate-command={sys.executable} {tmp_path / 'evaluate.py'}",
        *("--maximize=server.score", "--patience=1", "--evaluate-every=0"),
        out=tmp_path / "it's $(odd)",
    )
    metrics = [record["server"]["metrics"] for record in run.rounds()]
    assert [each["score"] for each in metrics] == [-1, 0, -1]
    assert metrics[-1]["first"] == run.model()[0][0]
    assert round_of(run.path / "best.safetensors") == 2


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("exit 3", "it exited with status 3"),
        ("echo 0.5", "does not end in a JSON object"),
        ("echo '" + json.dumps({"a": [1]}) + "'", "its 'a' is not a number"),
        ("sleep 1000", "no answer within 3s"),
    ],
)
def test_a_failed_command_does_not_fail_the_round(federation, command, reason):
    run = finish(federation, "--rounds=1", "--round-timeout=3s", f"--evaluate-command={command}")
    (record,) = run.rounds()
    assert record["status"] == "ok"
    assert reason in record["server"]["reason"]
