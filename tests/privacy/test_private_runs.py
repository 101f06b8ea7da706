"""Differential privacy in `fedagg serve`: the ledger, the budget, and what else could leak."""

import json
import shutil

import numpy as np
import pytest
from harness import ROOT, STEERED, Constant, fedagg, floats, request, wait_for
from safetensors.numpy import save_file

PRIVATE = ["--dp-clip=1", "--dp-noise=5"]


@pytest.fixture
def start(start_from_zeros):
    return lambda size=4: start_from_zeros(size)[0]


def finish(federation, *flags, clients=2, **options):
    server = federation.serve(f"--min-clients={clients}", *flags, **options)
    swarm = federation.swarm(server, clients=clients)
    assert swarm.wait() == server.wait() == 0
    return server


def calculated(*flags):
    return json.loads(fedagg("privacy", "--json", *flags).stdout)


def epsilon_of(rounds, *flags):
    return pytest.approx(calculated("--noise=5", f"--rounds={rounds}", *flags)["epsilon"])


def ledger(run):
    return [json.loads(line) for line in (run.path / "privacy.jsonl").read_text().splitlines()]


def test_the_calculator_gives_each_figure_from_the_other():
    assert calculated("--noise=5", "--rounds=20")["epsilon"] == pytest.approx(3.848610, abs=1e-6)
    noise = calculated("--epsilon=8", "--rounds=100", "--delta=1e-5")["noise_multiplier"]
    assert noise == pytest.approx(6.002291, abs=1e-6)
    sampled = calculated("--noise=1", "--rounds=100", "--sample-rate=0.1")
    assert sampled["epsilon"] == pytest.approx(7.903850, rel=0.01)
    assert fedagg("privacy", "--noise=1", "--epsilon=1", "--rounds=1").returncode == 2


def test_steps_are_clipped_unweighted_and_noised_on_each_back_end(federation, backend, start):
    flags = ["--dp-clip=100", "--dp-noise=0.01", "--rounds=1", start(40_000), *backend.flags]
    clients = [Constant("a", [np.full(40_000, 9, np.float32)], 10**6)]
    clients += [Constant("b", [np.full(40_000, 0.1, np.float32)])]
    (model,) = federation.run(clients, *flags, **backend.options).model()
    assert model.mean() == pytest.approx((0.5 + 0.1) / 2, abs=0.016)
    assert model.std() == pytest.approx(0.01 * 100 / 2, rel=0.025)


def test_the_line_the_records_the_page_and_the_metrics_show_epsilon(federation, start):
    server = federation.serve(*PRIVATE, *STEERED, start())
    federation.swarm(server, clients=2)
    server.ctl("train", "--rounds=2")
    assert [r["privacy"] for r in server.rounds()] == [
        {"epsilon": epsilon_of(t), "delta": 1e-5, "noise_multiplier": 5, "clip": 1} for t in (1, 2)
    ]
    assert server.state()["privacy"]["epsilon"] == epsilon_of(2)
    assert server.metrics()["privacy_epsilon"] == epsilon_of(2)
    shown = fedagg("privacy", "--noise=5", "--rounds=2").stdout.split("  ")[0]
    assert shown in server.output().splitlines()[-1]
    assert shown in fedagg("status", server.path).stdout


def test_the_run_ends_at_its_budget_and_goes_on_only_with_a_larger_one(federation, start):
    flags = [*PRIVATE, start(), "--rounds=100"]
    run = finish(federation, *flags, "--dp-epsilon=2")
    assert len(run.rounds()) == 6
    assert calculated("--noise=5", "--rounds=7")["epsilon"] > 2 > ledger(run)[-1]["epsilon"]
    again = federation.serve(*flags, "--dp-epsilon=2", out=run.path)
    assert again.wait() == 0
    assert "a higher --dp-epsilon" in again.log()
    assert len(finish(federation, *flags, "--dp-epsilon=2.2", out=run.path).rounds()) == 7


def test_a_budget_alone_is_spent_in_exactly_the_rounds(federation, start):
    run = finish(federation, "--dp-clip=1", "--dp-epsilon=3", "--rounds=4", start())
    assert [2.999 < r["privacy"]["epsilon"] <= 3 for r in run.rounds()] == [False] * 3 + [True]


def test_an_older_checkpoint_gives_no_budget_back_and_gets_fresh_noise(federation, start):
    flags = [*PRIVATE, start(), "--rounds=3", "--seed=1", "--deterministic"]
    run = finish(federation, *flags)
    first = run.model()[0]
    for file in run.path.glob("checkpoints/000003.*"):
        file.unlink()
    again = finish(federation, *flags, out=run.path)
    assert [entry["round"] for entry in ledger(again)] == [1, 2, 3, 3]
    assert again.rounds()[-1]["privacy"]["epsilon"] == epsilon_of(4)
    assert not np.any(again.model()[0] == first)
    assert fedagg("verify", run.path).returncode == 0


def test_a_round_that_fails_after_its_noise_is_charged(federation, tmp_path):
    save_file({"0": np.full(64, 65_504, np.float16)}, tmp_path / "start.safetensors")
    flags = ["--dp-clip=1000", "--dp-noise=5", f"--initial-model={tmp_path}/start.safetensors"]
    clients = [Constant(name, [np.full(64, 65_504, np.float16)]) for name in "ab"]
    server = federation.serve(*flags)
    for client in clients:
        federation.flower(server, client)
    assert server.wait() == 1
    assert {record["status"] for record in server.rounds()} == {"failed"}
    assert server.rounds()[-1]["privacy"]["epsilon"] == epsilon_of(len(server.rounds()))


def test_no_kill_gives_budget_back(federation, start):
    flags = [*PRIVATE, start(), "--rounds=400"]
    server = federation.serve(*flags)
    swarm = federation.swarm(server, clients=2)
    for lines in range(3, 8):
        wait_for(lambda server=server, lines=lines: server.output().count("epsilon") >= lines)
        server.kill()
        assert fedagg("verify", server.path).returncode == 0
        newest = max(int(file.name[:6]) for file in server.path.glob("checkpoints/0*"))
        assert newest <= ledger(server)[-1]["round"]
        server = federation.restart(server, *flags)
    assert server.wait() == swarm.wait() == 0
    assert server.rounds()[-1]["privacy"]["epsilon"] == epsilon_of(len(ledger(server)))


@pytest.mark.parametrize("damage", ["remove", "shorten", "garble", "edit", "go back"])
def test_a_run_does_not_resume_with_a_damaged_ledger(federation, start, damage):
    run = finish(federation, *PRIVATE, start(), "--rounds=2")
    path = run.path / "privacy.jsonl"
    first, second = path.read_text().splitlines(keepends=True)
    edited = first.replace('"noise_multiplier":5', '"noise_multiplier":9')
    path.write_text(
        {"garble": first[:-9] + "\n" + second, "edit": edited + second}.get(damage, first)
    )
    gone = {"remove": "privacy.jsonl", "go back": "checkpoints/000002.*"}
    for file in run.path.glob(gone.get(damage, "nothing")):
        file.unlink()
    again = federation.serve(*PRIVATE, start(), "--rounds=3", out=run.path)
    assert again.wait() != 0
    assert "privacy.jsonl" in again.log()


def test_a_run_cannot_resume_with_less_privacy(federation, start):
    run = finish(federation, *PRIVATE, "--dp-epsilon=9", start(), "--rounds=1")
    for flags in ([], ["--dp-clip=1", "--dp-noise=1", "--dp-epsilon=9"], PRIVATE):
        again = federation.serve(*flags, start(), "--rounds=2", out=run.path)
        assert again.wait() == 2
        assert "cannot be resumed" in again.log()


def test_the_sensitivity_is_doubled_only_if_a_client_can_take_anothers_place(federation, start):
    flags = [*PRIVATE, start(), "--rounds=6", "--clients-per-round=2"]
    assert ledger(finish(federation, *flags, "--max-clients=2"))[-1]["epsilon"] == epsilon_of(6)
    run = finish(federation, *flags, clients=8)
    entered = [name for entry in ledger(run) for name in entry["clients"]]
    most = max(map(entered.count, entered))
    assert run.rounds()[-1]["privacy"]["epsilon"] == epsilon_of(most, "--replace")


def test_a_client_that_takes_a_place_and_fails_is_charged(federation, start):
    server = federation.serve(
        *PRIVATE, start(), "--rounds=2", "--min-clients=3", "--clients-per-round=3"
    )
    federation.swarm(server, clients=2)
    federation.swarm(server, first=2, fail="no")
    assert server.wait() == 0
    assert [entry["clients"] for entry in ledger(server)] == [["n0", "n1", "n2"]] * 2


def test_a_divisor_far_below_the_cohort_is_warned_of(federation, start):
    server = federation.serve(*PRIVATE, *STEERED, start())
    federation.swarm(server, clients=4)
    wait_for(lambda: server.log().count(" joined from ") == 4)
    server.ctl("train", "--rounds=2")
    server.wait_for_log("has 4 updates, but their sum is divided by 2")


def test_a_sampled_cohort_is_secret(federation, start):
    flags = ["--dp-sample-rate=0.25", "--clients-per-round=5", "--min-clients=20", "--rounds=99"]
    server = federation.serve(*PRIVATE, *flags, *STEERED, start())
    swarm = federation.swarm(server, clients=20)
    server.ctl("train", "--rounds=50")
    assert server.rounds()[-1]["privacy"]["epsilon"] == epsilon_of(50, "--sample-rate=0.25")
    assert {name.partition("{")[0] for name in server.metrics()} == {
        *("privacy_epsilon", "model_round", "planned_rounds", "rounds_total", "phase")
    }
    assert {client["selected"] for client in server.state()["clients"].values()} == {0}
    server.ctl("stop")
    assert server.wait() == 0
    assert sum(fits for fits, _ in swarm.results().values()) == pytest.approx(250, abs=80)
    for name in ("rounds.jsonl", "privacy.jsonl", "audit.jsonl"):
        assert '"n1' not in (server.path / name).read_text()
    assert {client["accepted"] for client in server.fleet()["clients"].values()} == {0}


class Telling(Constant):
    def fit(self, parameters, config):
        return self.tensors, 987_654_321, {"told": 987_654_321}

    def evaluate(self, parameters, config):
        return 987_654_321.0, 987_654_321, {"told": 987_654_321}


@pytest.mark.parametrize("evaluates", [False, True])
def test_figures_without_noise_are_not_shown(federation, start, evaluates):
    asked = ["--evaluate-every=1"] * evaluates
    rule = ["--rule=trimmed-mean", "--byzantine=1", "--min-clients=3", "--max-clients=3"]
    server = federation.serve(*PRIVATE, *STEERED, *rule, *asked, start(1))
    for name in "abc":
        federation.flower(server, Telling(name, [floats(1)]))
    server.ctl("train", "--rounds=1")
    pages = [request(server.url + path) for path in ("api/status", "api/attempts/0", "metrics")]
    assert [status for status, _ in pages] == [200] * 3
    shown = "".join(text for _, text in pages) + fedagg("status", server.path, "--json").stdout
    assert "987654321" not in shown
    (record,) = server.rounds()
    assert "987654321" not in json.dumps(record["fit"])
    assert not record["scores"]
    assert ("987654321" in json.dumps(record)) == evaluates
    assert ("epsilon does not cover them" in server.log()) == evaluates
    assert not (server.path / "best.safetensors").exists()


def test_the_adaptive_clip_survives_a_restart(federation, start):
    flags = ["--dp-clip=adaptive", "--dp-noise=0.1", start(10_000)]
    run = finish(federation, *flags, "--rounds=5")
    clips = [
        r["privacy"]["clip"]
        for r in finish(federation, *flags, "--rounds=10", out=run.path).rounds()
    ]
    assert clips[0] == 0.1
    np.testing.assert_allclose(np.diff(np.log(clips)), 0.1, atol=0.06)


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (["--rule=median"], "one client may move its result"),
        (["--rule=krum", "--byzantine=1"], "one client may move its result"),
        (["--pre=nnm", "--byzantine=1"], "one client may move its result"),
        (["--rule=trimmed-mean", "--byzantine=1", "--min-clients=3"], "give --max-clients 3"),
        (["--select=oort"], "may depend on their private data"),
        (["--patience=3"], "the clients compute it without noise"),
        (["--maximize=accuracy"], "the clients compute it without noise"),
        (["--dp-sample-rate=0.1", "--deterministic"], "secret coins alone"),
        (["--clients-per-round=2", "--fair-share=0.5"], "rounds that it is not in"),
        (["--clients-per-round=2", "--rank-by=cpu_cores"], "give --select random"),
        (["--dp-clip=adaptive"], "needs more than 50 clients"),
        (["--dp-epsilon=0.1"], "one round with --dp-noise 5 costs"),
        (["--dp-noise=0"], "is not a number from"),
    ],
)
def test_what_would_leak_is_refused_with_the_reason(tmp_path, start, flags, reason):
    run = fedagg(
        "serve", "--listen=127.0.0.1:0", f"--out={tmp_path}/run", *PRIVATE, start(), *flags
    )
    assert run.returncode == 2
    assert reason in run.stderr


def test_the_first_model_must_come_from_a_file_and_have_no_statistics(tmp_path):
    command = ["serve", "--listen=127.0.0.1:0", f"--out={tmp_path}/run", *PRIVATE]
    assert "needs --initial-model" in fedagg(*command).stderr
    model = {"weight": floats(1), "bn.running_var": floats(1)}
    save_file(model, tmp_path / "start.safetensors")
    assert "GroupNorm" in fedagg(*command, f"--initial-model={tmp_path}/start.safetensors").stderr
    assert not (tmp_path / "run").exists()


def test_a_private_run_of_format_version_one_resumes(federation, tmp_path):
    folder = shutil.copytree(ROOT / "tests/fixtures/private-v1", tmp_path / "old")
    assert fedagg("verify", folder).returncode == 0
    run = finish(federation, *PRIVATE, "--secure-aggregation", "--rounds=3", out=folder)
    assert run.rounds()[-1]["privacy"]["epsilon"] == epsilon_of(3)
    assert fedagg("verify", folder).returncode == 0
