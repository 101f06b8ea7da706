"""Simulated devices on a virtual clock."""

import numpy as np
import pytest
from toy import Adder, simulate, succeeded

from fedagg import Device


def test_a_round_takes_as_long_as_its_slowest_device():
    run = simulate(fleet=lambda i: Device(seconds=600 * (i + 1), evaluate_seconds=7))
    assert [record["seconds"]["total"] for record in run.rounds] == [1807] * 3
    assert run.rounds[0]["fit"]["clients"]["1"]["seconds"] == 1200


def test_a_device_that_misses_the_deadline_is_late():
    run = simulate(fleet=[{"seconds": 10}, {"seconds": 20}, {"seconds": 70}], round_timeout=60)
    assert run.rounds[0]["rejected"] == [{"client": "2", "reason": "no answer within 1m"}]
    assert run.rounds[1]["late"] == ["2"]
    assert [record["seconds"]["total"] for record in run.rounds] == [60, 20, 60]


def test_hardware_reaches_selection_and_a_clients_own_properties_override_it():
    class Modest(Adder):
        def get_properties(self, config):
            return {"cpu_cores": 1} if self.index == 9 else {}

    fleet = [Device(properties={"cpu_cores": 2 + i}) for i in range(10)]
    run = simulate(Modest, 10, fleet=fleet, select="strongest", clients_per_round=2)
    assert run.rounds[0]["selected"] == ["7", "8"]


def test_speed_learns_which_devices_are_fast():
    def last_rounds(select):
        fleet = [Device(seconds=100 if i % 2 else 10) for i in range(20)]
        run = simulate(clients=20, fleet=fleet, select=select, clients_per_round=5, rounds=19)
        return [record["seconds"]["total"] for record in run.rounds[-8:]]

    assert last_rounds("speed") == [10] * 8
    assert np.median(last_rounds("random")) == 100


def test_drop_outs_and_jitter_have_the_given_rates():
    fleet = [Device(seconds=10, jitter=0.2, drop_out=0.25, away_seconds=15)] * 200
    run = simulate(clients=200, fleet=fleet, rounds=20, quorum=1, evaluate_every=0)
    spans = [span for record in run.rounds for span in record["timeline"]]
    assert np.mean([s["end"] == "disconnected" for s in spans]) == pytest.approx(0.25, abs=0.03)
    times = [span["execute"] for span in spans if span["end"] == "accepted"]
    assert 8 <= min(times) < 8.1 < 11.9 < max(times) <= 12
    first, second, third = run.rounds[:3]
    dropped = {rejection["client"] for rejection in first["rejected"]}
    assert dropped.isdisjoint(second["selected"])
    assert dropped & set(third["selected"])


def test_no_round_starts_after_the_duration_also_of_a_resumed_run():
    for duration, rounds in [(500, 13), (500, 13), (600, 15)]:
        run = simulate(fleet=[Device(seconds=40)] * 3, duration=duration, rounds=None, out="run")
        assert len(succeeded(run)) == len(run.rounds) == rounds
        assert run.model[0][0] == 2 * rounds


def test_a_deterministic_fleet_waits_for_its_drop_outs():
    fleet = [Device(drop_out=0.5)] * 3
    run = simulate(fleet=fleet, deterministic=True, select=lambda round, clients: clients)
    assert run.model[0].tolist() == [6, 6, 6]
    assert sum(record["seconds"]["total"] for record in run.rounds) > 60
