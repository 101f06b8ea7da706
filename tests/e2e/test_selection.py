import time

from harness import ROOT, Constant, floats

GIB = 2**30


class Echo(Constant):
    """A client that reports its fit config, and how often it has been asked for properties."""

    def __init__(self, name, seconds=0, **properties):
        super().__init__(name, [floats(1)], **properties)
        self.seconds, self.asked = seconds, 0

    def get_properties(self, config):
        self.asked += 1
        return {**self.properties, "asked": self.asked}

    def fit(self, parameters, config):
        time.sleep(self.seconds)
        return self.tensors, 1, dict(config)


def test_the_manuals_mixed_fleet(federation, tmp_path):
    manual = (ROOT / "docs/selection.md").read_text()
    (tmp_path / "run.yaml").write_text(manual.split("```yaml\n")[1].split("```")[0])
    jetson = {"board_family": "jetson", "ram_bytes": 8 * GIB, "cpu_cores": 6, "vram_shared": True}
    clients = [
        Echo("workstation", ram_bytes=64 * GIB, cpu_cores=16, vram_free_bytes=20 * GIB),
        Echo("server", ram_bytes=128 * GIB, cpu_cores=32),
        Echo("orin-1", **jetson, temperature_celsius=55.0, vram_free_bytes=5 * GIB),
        Echo("orin-2", **jetson, temperature_celsius=91.5, vram_free_bytes=5 * GIB),
        Echo("pi-5", board_family="raspberry-pi", ram_bytes=4 * GIB, cpu_cores=4),
        Echo("pi-zero", board_family="raspberry-pi", ram_bytes=GIB // 2, cpu_cores=4),
    ]
    server = federation.run(clients, f"--config={tmp_path / 'run.yaml'}", "--rounds=40")
    batches = {
        (name, answer["metrics"]["batch_size"])
        for record in server.rounds()
        for name, answer in record["fit"]["clients"].items()
    }
    assert batches == {("workstation", 64), ("server", 64), ("orin-1", 32), ("pi-5", 8)}
    passed_over = server.rounds()[0]["selection"]["passed_over"]
    assert passed_over["does not meet --require: ram_bytes >= 2GiB is false"] == ["pi-zero"]
    assert passed_over["does not meet --require: temperature_celsius < 85 is false"] == ["orin-2"]
    for name, history in server.fleet()["clients"].items():
        assert history["used"] == sum(name in record["accepted"] for record in server.rounds())


def test_flowers_clients_tell_their_properties_again(federation):
    flags = ["--rounds=5", "--min-clients=2", "--refresh-properties=2", "--evaluate-every=0"]
    server = federation.serve(*flags, "--require=asked >= 2 or not has(asked)")
    federation.flower(server, Constant("plain", [floats(1)]))
    federation.flower(server, Echo("counting"))
    assert server.wait() == 0
    chosen = ["counting" in record["accepted"] for record in server.rounds()]
    assert chosen == [False, False, True, True, True]
    assert server.fleet()["clients"]["counting"]["properties"] == {"name": "counting", "asked": 3}


def test_native_clients_go_on_through_refreshes(federation):
    server = federation.serve("--rounds=3", "--refresh-properties=1", "--require=cpu_cores >= 1")
    results = federation.swarm(server, clients=2).results()
    assert server.wait() == 0
    assert [fits for fits, _ in results.values()] == [3, 3]


def test_over_selection_does_not_wait_for_a_straggler_or_ask_it_again(federation, start_from_zeros):
    flags = ["--rounds=3", "--min-clients=3", "--clients-per-round=2", "--over-select=1.5"]
    server = federation.serve(*flags, "--shutdown-timeout=100ms", *start_from_zeros())
    for client in (Echo("a"), Echo("b"), Echo("slow", seconds=1000)):
        federation.flower(server, client)
    assert server.wait() == 0
    first, *rest = server.rounds()
    assert first["rejected"] == [{"client": "slow", "reason": "the round closed with 2 updates"}]
    assert [record["selection"]["passed_over"] for record in rest] == [{"busy": ["slow"]}] * 2


def test_a_resumed_deterministic_run_keeps_its_cohorts_and_its_selection(federation):
    flags = ["--deterministic", "--min-clients=6", "--clients-per-round=2", "--fair-share=0.2"]
    flags += ["--rank-by=cpu_cores"]

    def finish(server):
        federation.swarm(server, clients=6).results()
        assert server.wait() == 0
        return server

    unbroken = finish(federation.serve(*flags, "--rounds=9"))
    half = finish(federation.serve(*flags, "--rounds=4"))
    changed = federation.serve(*flags, "--rounds=9", "--fair-share=0.5", out=half.path)
    assert changed.wait() == 2
    assert "made with --fair-share 0.2" in changed.log()
    resumed = finish(federation.serve(*flags, "--rounds=9", out=half.path))
    assert [r["selection"] for r in resumed.rounds()] == [r["selection"] for r in unbroken.rounds()]
    assert len({tuple(record["selected"]) for record in resumed.rounds()}) > 2
