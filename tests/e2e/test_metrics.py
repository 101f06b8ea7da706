"""The Prometheus metrics, and the dashboard and alert rules that use them."""

import json
import re
import shutil
import subprocess
from urllib.parse import quote

import pytest
from harness import (
    DEADLINE,
    ROOT,
    SIMULATED_MODULE,
    STEERED,
    WITH_DRIVER,
    Constant,
    floats,
    install,
    request,
    wait_for,
)

MONITORING = ROOT / "packaging/monitoring"
needs_prometheus = pytest.mark.skipif(not shutil.which("promtool"), reason="there is no Prometheus")


def promtool(*words, **options):
    run = subprocess.run(
        ["promtool", *words], capture_output=True, text=True, timeout=DEADLINE, **options
    )
    assert run.returncode == 0, run.stdout + run.stderr


def test_a_model_is_prepared_once_for_each_wire_format(federation):
    server = federation.serve(*STEERED, "--min-clients=4", "--evaluate-every=0")
    for name in ("secret-1", "secret-2"):
        federation.flower(server, Constant(name, [floats(1, 2, 3, 4)]))
    federation.swarm(server, clients=2)
    server.ctl("train", "--rounds=3")
    metrics = server.metrics()
    assert metrics['task_prepare_seconds_count{task="fit"}'] == 3 * 2
    assert metrics['task_execute_seconds_count{task="fit"}'] == 3 * 4
    assert metrics['result_fetch_seconds_count{task="fit"}'] == 3 * 4
    assert (metrics['clients{state="idle"}'], metrics['phase{phase="idle"}']) == (4, 1)
    assert metrics["host_memory_bytes"] == pytest.approx(server.status("VmRSS") * 1024, rel=0.2)
    assert metrics["device_memory_bytes"] == 0
    assert not any("secret" in name for name in metrics)


def test_updates_that_are_held_show(federation, start_from_zeros):
    server = federation.serve("--http=127.0.0.1:0", "--rule=median", *start_from_zeros(1024))
    first, *_ = (federation.peer(server).introduce(name) for name in "abc")
    first.fit(floats(*range(1024)))
    wait_for(lambda: server.metrics()['held_update_bytes{place="memory"}'] == 4096)
    assert server.metrics()['transferred_bytes_total{direction="received"}'] == pytest.approx(
        4300, abs=200
    )


def test_both_back_ends_have_a_series_before_the_first_round(federation):
    metrics = federation.serve(*STEERED, "--rule=median").metrics()
    for backend in ("cpu", "cuda"):
        assert metrics[f'aggregation_seconds_count{{backend="{backend}",rule="median"}}'] == 0


def test_a_gpu_shows_in_memory_and_labels(federation, tmp_path):
    program = install(tmp_path, SIMULATED_MODULE)
    server = federation.serve(
        *STEERED, "--backend=cuda", "--rule=median", program=program, env=WITH_DRIVER
    )
    federation.swarm(server, clients=3, size=10_000)
    server.ctl("train", "--rounds=1")
    assert server.metrics()["device_memory_bytes"] >= 3 * 40_000
    assert server.metrics()['aggregation_seconds_count{backend="cuda",rule="median"}'] == 1


@needs_prometheus
def test_prometheus_scrapes_it_and_answers_every_query_of_the_dashboard(federation, tmp_path):
    server = federation.serve(*STEERED, "--rounds=1000")
    job = {"job_name": "fedagg", "static_configs": [{"targets": [server.url[7:-1]]}]}
    config = {
        "global": {"scrape_interval": "500ms"},
        "scrape_configs": [job],
        "rule_files": [str(MONITORING / "alerts.yml")],
    }
    (tmp_path / "config").write_text(json.dumps(config))
    command = [
        "prometheus",
        "--config.file=config",
        "--storage.tsdb.path=data",
        "--web.listen-address=127.0.0.1:0",
    ]
    with (tmp_path / "log").open("w") as log:
        process = federation.enter_context(subprocess.Popen(command, cwd=tmp_path, stderr=log))
    federation.callback(process.kill)
    address = wait_for(
        lambda: re.search(r'"Listening on" address=(\S+)', (tmp_path / "log").read_text())
    )[1]

    def query(text):
        status, body = request(f"http://{address}/api/v1/query?query={quote(text)}")
        assert status in (200, 503), body
        return (
            [float(one["value"][1]) for one in json.loads(body)["data"]["result"]]
            if status == 200
            else []
        )

    federation.swarm(server, clients=2)
    for rounds in (1, 2):
        server.ctl("train", "--rounds=1")
        wait_for(lambda rounds=rounds: query('fedagg_rounds_total{status="ok"}') == [rounds])
    assert query('fedagg_task_execute_seconds_count{task="fit"}') == [4]
    for panel in json.loads((MONITORING / "dashboard.json").read_text())["panels"]:
        for target in panel["targets"]:
            text = target["expr"].replace("$instance", ".+").replace("$__rate_interval", "5m")
            assert query(text), text
    for name in re.findall(r"fedagg_\w+", (MONITORING / "alerts.yml").read_text()):
        assert query(name), name
    promtool("check", "metrics", input=request(server.url + "metrics")[1])


@needs_prometheus
def test_each_alert_fires_when_it_should_and_only_then(tmp_path):
    def series(name, values, labels=""):
        return {"series": f'{name}{{job="fedagg", instance="i", {labels}}}', "values": values}

    def firing(*names):
        samples = [{"labels": f'{{alertname="Fedagg{name}"}}', "value": 1} for name in names]
        expression = 'count by (alertname) (ALERTS{alertstate="firing"})'
        return [{"expr": expression, "eval_time": "40m", "exp_samples": samples}]

    def run(is_bad):
        grows, stays = "0+1x40", "1x40"
        if_bad, if_good = (grows, stays) if is_bad else (stays, grows)
        return [
            series("up", f"{int(not is_bad)}x40"),
            series("fedagg_phase_elapsed_seconds", "0+60x40"),
            series("fedagg_phase", f"{int(not is_bad)}x40", 'phase="idle"'),
            series("fedagg_rounds_total", if_bad, 'status="failed"'),
            series("fedagg_updates_total", grows, 'outcome="accepted", reason="used"'),
            series("fedagg_updates_total", grows, 'outcome="rejected", reason="outrun"'),
            series("fedagg_updates_total", if_bad, 'outcome="rejected", reason="timeout"'),
            series("fedagg_aggregation_seconds_count", if_bad, 'backend="cpu"'),
            series("fedagg_aggregation_seconds_count", if_good, 'backend="cuda"'),
        ]

    everything = firing("Down", "Stalled", "RoundsFailing", "UpdatesRejected", "LeftTheGpu")
    cases = [
        {"interval": "1m", "input_series": run(True), "promql_expr_test": everything},
        {"interval": "1m", "input_series": run(False), "promql_expr_test": firing()},
    ]

    def pod(name, values):
        labels = (
            f'job="fedagg", namespace="lab", service="agg-http", instance="{name}", pod="{name}"'
        )
        return {"series": f"up{{{labels}}}", "values": values}

    ended, replacement = pod("a", "1x20 stale"), pod("b", "_x22 1x18")
    cases += [
        {"interval": "1m", "input_series": [ended], "promql_expr_test": firing("Down")},
        {"interval": "1m", "input_series": [pod("a", "0x40")], "promql_expr_test": firing("Down")},
        {"interval": "1m", "input_series": [ended, replacement], "promql_expr_test": firing()},
    ]
    (tmp_path / "cases").write_text(
        json.dumps({"rule_files": [str(MONITORING / "alerts.yml")], "tests": cases})
    )
    promtool("test", "rules", tmp_path / "cases")
