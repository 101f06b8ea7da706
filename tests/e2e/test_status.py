"""`fedagg status`, on live runs and on run folders, and the JSON log."""

import json
import shutil
import subprocess
from datetime import UTC, datetime, timedelta

import pytest
from harness import FEDAGG, ROOT, STEERED, Constant, fedagg, floats, request, wait_for
from synthetic_runs import record, write_run

FIXTURES = ROOT / "tests/fixtures"


def status_of(run):
    result = fedagg("status", run, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_a_live_run_reports_whom_it_waits_for(federation, start_from_zeros):
    server = federation.serve("--http=127.0.0.1:0", "--backend=cpu", *start_from_zeros())
    assert server.state()["waiting_for"] == "clients: 0 of 2 connected"
    quick, slow = (federation.peer(server).introduce(name) for name in ("quick", "slow"))
    slow.expect("fit")
    quick.fit(floats(1))
    wait_for(lambda: server.state()["waiting_for"] == "fit from slow")
    for run in (server.path, server.url, server.url[7:-1]):
        status = status_of(run)
        assert (status["phase"], status["backend_reason"]) == ("fitting", "chosen with --backend")
        assert {name: c["state"] for name, c in status["clients"].items()} == {
            "quick": "idle",
            "slow": "busy",
        }
        assert [span["end"] for span in status["open_attempt"]["timeline"]] == ["accepted", "open"]
        assert "waiting for fit from slow" in fedagg("status", run).stdout
    server.kill()
    assert (status_of(server.path)["state"], status_of(server.path)["live"]) == ("unknown", False)
    assert fedagg("status", server.url).returncode == 1


@pytest.mark.parametrize(("rule", "kind"), [("median", "outlying"), ("multi-krum", "excluded")])
def test_live_and_afterwards_it_names_who_misbehaved(federation, rule, kind):
    values = {"a": 1, "b": 1.1, "c": 1.2, "d": 1.3, "far": 50, "nan": float("nan")}
    server = federation.serve(
        *STEERED, "--rounds=2", "--min-clients=6", f"--rule={rule}", "--byzantine=1"
    )
    for name, value in values.items():
        federation.flower(server, Constant(name, [floats(value)]))
    server.ctl("train")
    live = server.state()
    server.ctl("stop")
    after = status_of(server.path)
    assert (after["state"], after["round"], after["rounds"]) == ("complete", 2, 2)
    assert after["attempts"] == live["attempts"]
    for status in (live, after):
        incidents = {
            name: c["incident"]["kind"] for name, c in status["clients"].items() if c["incident"]
        }
        assert incidents == {"far": kind, "nan": "refused"}
        assert status["clients"]["far"][kind] == status["clients"]["nan"]["refused"] == 2
    first_rows = fedagg("status", server.path).stdout.split("CLIENT")[1].splitlines()[1:3]
    assert [row.split()[0] for row in first_rows] == ["far", "nan"]


def test_the_folder_says_how_the_run_ended(federation):
    failed = federation.serve("--join-timeout=1ms")
    stopped = federation.serve()
    assert stopped.address
    stopped.process.terminate()
    assert failed.wait() == stopped.wait() == 1
    assert fedagg("status", failed.path).stdout.startswith(
        "failed: 0 of 10 rounds done; only 0 of 2"
    )
    assert fedagg("status", stopped.path).stdout.startswith(
        "stopped: 0 of 10 rounds done; stopped by"
    )


def test_folders_of_format_version_one_open():
    assert status_of(FIXTURES / "checkpoint-v1")["round"] == 2
    status = status_of(FIXTURES / "run-v1")
    assert [attempt["status"] for attempt in status["attempts"]] == ["ok", "failed"]
    assert status["attempts"][0]["figures"] == {"loss": 0.25, "accuracy": 0.5}
    assert status["clients"]["a"]["incident"]["score"] == "Infinity"
    assert "Orin\\u001b[2J" in fedagg("status", FIXTURES / "run-v1").stdout


def test_records_read_the_same_however_they_were_saved_and_damage_is_named(tmp_path):
    folder = shutil.copytree(FIXTURES / "run-v1", tmp_path / "run")
    clean, text = status_of(folder), (folder / "rounds.jsonl").read_bytes()
    for variant in (
        b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n\r\n"),
        text[:-1],
        text + text[:50],
    ):
        (folder / "rounds.jsonl").write_bytes(variant)
        assert status_of(folder) == clean
    for variant, cause in (
        (text + b"{\n", "jsonl:3: it stops being JSON"),
        (b'{"version": 2}\n', "newer"),
    ):
        (folder / "rounds.jsonl").write_bytes(variant)
        run = fedagg("status", folder)
        assert (run.returncode, cause in run.stderr) == (2, True), run.stderr
    assert "is not a run folder" in fedagg("status", tmp_path).stderr


def test_output_goes_through_a_link_and_a_failed_write_is_an_error(tmp_path):
    (link := tmp_path / "link").symlink_to("target")
    assert fedagg("status", FIXTURES / "run-v1", "--json", "--out", link).returncode == 0
    assert json.loads((tmp_path / "target").read_text())["version"] == 1
    with open("/dev/full", "w") as full:
        assert subprocess.run([FEDAGG, "status", FIXTURES / "run-v1"], stdout=full).returncode == 1


def test_under_krum_the_worst_of_the_excluded_comes_first(federation):
    clients = [
        Constant(name, [floats(x)]) for name, x in zip("abcdz", (1, 2, 3, 5, 99), strict=True)
    ]
    server = federation.run(clients, "--rule=krum", "--byzantine=1")
    assert fedagg("status", server.path).stdout.split("INCIDENT")[1].split()[0] == "z"


class Measuring(Constant):
    def fit(self, parameters, config):
        return self.tensors, 1, {"loss": 7.0, "note": "text"}

    def evaluate(self, parameters, config):
        return float(self.tensors[0][0]) / config["server_round"], 1, {"loss": 0.5}


def test_a_poll_has_only_the_new_points_of_the_clients_curves(federation):
    server = federation.serve(*STEERED, "--rounds=3")
    for name, value in (("a", 2), ("b", 6)):
        federation.flower(server, Measuring(name, [floats(value)]))
    server.ctl("train", "--rounds=2")

    def figures_from(index):
        status = json.loads(request(f"{server.url}api/status?from={index}")[1])
        return status["client_curves"]["figures"]

    figures = figures_from(0)
    assert figures["loss"] == {
        "a": {"step": 1, "points": [[1, 2], [2, 1]]},
        "b": {"step": 1, "points": [[1, 6], [2, 3]]},
    }
    assert set(figures) == {"loss", "metrics.loss", "fit.loss"}
    assert figures["fit.loss"]["a"]["points"] == [[1, 7], [2, 7]]
    assert figures_from(1)["loss"]["b"]["points"] == [[2, 3]]
    assert figures_from(2) == {}
    server.ctl("stop")
    after = status_of(server.path)["client_curves"]
    assert after == {"clients_left_out": False, "metrics_left_out": False, "figures": figures}


def test_a_long_curve_is_thinned_evenly_and_keeps_both_ends(tmp_path):
    lines = [record(n, {"a": n} | ({"rare": n} if n % 5000 == 1 else {})) for n in range(1, 20_001)]
    lines.append(record(20_001, {"a": 0}, status="failed", reason="no quorum"))
    curves = status_of(write_run(tmp_path, lines))["client_curves"]["figures"]["loss"]
    rounds = [1, *range(127, 20_000, 128), 20_000]
    assert curves["a"] == {"step": 128, "points": [[n, n] for n in rounds]}
    assert [n for n, _ in curves["rare"]["points"]] == [1, 5001, 10_001, 15_001]


def test_a_large_fleet_has_curves_for_its_first_clients_and_a_few_with_a_high_loss(tmp_path):
    losses = {f"n{i:04}": 1 for i in range(10_000)}
    metrics = {"accuracy": 1} | {f"accuracy_{i}": 1 for i in range(5)}
    lines = [
        record(1, losses | {"n9999": 1e30}, metrics),
        record(2, losses | {f"n{i}": 50 for i in range(5000, 6000)}, {"late": 1}),
    ]
    curves = status_of(write_run(tmp_path, lines))["client_curves"]
    assert (curves["clients_left_out"], curves["metrics_left_out"]) == (True, True)
    assert set(curves["figures"]) == {"loss", "accuracy", "accuracy_0", "accuracy_1", "accuracy_2"}
    expected = [*range(40), *range(5000, 5009), 9999]
    assert list(curves["figures"]["loss"]) == [f"n{i:04}" for i in expected]
    assert curves["figures"]["loss"]["n9999"]["points"] == [[1, 1e30], [2, 1]]


def test_each_line_of_a_json_log_is_one_object(federation):
    name = 'a"\\</b> %v {}'
    server = federation.serve("--log-format=json", "--min-clients=1", "--rounds=1")
    address = server.wait_for_log(r'"listening on (\S+)"')[1]
    client = fedagg(
        "client", f"--server={address}", f"--name={name}", "--shard=0/600", "--log-format=json"
    )
    assert client.returncode == server.wait() == 0
    lines = [json.loads(line) for line in (server.log() + client.stderr).splitlines()]
    assert any(line["message"].startswith(f"{name} joined") for line in lines)
    assert abs(datetime.fromisoformat(lines[0]["time"]) - datetime.now(UTC)) < timedelta(minutes=10)
    assert json.loads(fedagg("serve", "--rounds=x", "--log-format=json").stderr)["level"] == "error"
