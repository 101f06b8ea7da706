"""Runs every pair of features that the manual's table allows, and checks that the rest are refused.

A unit test checks that the manual shows the table of the code.
"""

import itertools
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from harness import ROOT
from harness import fedagg as command
from services import KEYS
from toy_apps import message_app

import fedagg

CLIENTS = 4
ROUNDS = 3
PRIVATE = {
    "dp_clip": 100,
    "dp_noise": 1e-4,
    "initial_model": {"w": np.zeros((20, 30)), "b": np.ones(4)},
}
KEYWORDS = {
    "a robust rule": {"rule": "median"},
    "--optimizer": {"optimizer": "fedavgm"},
    "--compress": {"compress": "int4"},
    "--frozen": {"frozen": ["b"]},
    "--concurrency": {"concurrency": CLIENTS},
    "--deterministic": {"deterministic": True},
    "--select strongest": {"select": "strongest"},
    "--select speed": {"select": "speed"},
    "--select oort": {"select": "oort"},
    "a select hook": {"select": lambda round, clients: [client.name for client in clients][:3]},
    "--over-select": {"over_select": 1.3},
    "--fair-share": {"fair_share": 0.3},
    "--refresh-properties": {"refresh_properties": 1},
    "--wait-for-commands": {"wait_for_commands": True},
    "--flower-app": {"flower_app": "app"},
    "--dp-clip": PRIVATE,
    "--dp-sample-rate": PRIVATE | {"dp_sample_rate": 0.999999},
    "--secure-bucket": {"secure_bucket": 2, "clients_per_round": CLIENTS},
    "--secure-aggregation": {"secure_aggregation": True},
    "--mqtt": {"mqtt": "mqtt://127.0.0.1:1"},
    "a simulation": {},
}
BOUNDED_RULE = {"rule": "trimmed-mean", "byzantine": 1}
THREE_BUCKETS = {"secure_bucket": 2, "min_clients": 6, "clients_per_round": 6}
# These pairs work only with some rules, or with more clients.
ADJUSTED = {
    ("a robust rule", "--dp-clip"): BOUNDED_RULE,
    ("a robust rule", "--dp-sample-rate"): BOUNDED_RULE
    | {"clients_per_round": 4, "max_clients": 4},
    ("a robust rule", "--secure-bucket"): THREE_BUCKETS,
    ("a robust rule", "--secure-aggregation"): THREE_BUCKETS,
}
MANUAL = (ROOT / "docs/combinations.md").read_text().replace("`", "")
FEATURES = re.search(r"The features are: (.*)\.", MANUAL)[1].split(", ")
REASONS = {
    frozenset((feature, other)): reason
    for feature, others, reason in re.findall(r"^\| (.+) \| (.+) \| (.+) \|$", MANUAL, re.M)[1:]
    for other in others.split(", ")
}
IMPLIED = {"--dp-sample-rate": "--dp-clip", "--secure-bucket": "--secure-aggregation"}


def reasons_against(pair):
    features = {*pair, *(IMPLIED.get(feature, feature) for feature in pair)}
    return [reason for conflict, reason in REASONS.items() if conflict <= features]


PAIRS = list(itertools.combinations(FEATURES, 2))
ALLOWED = [pair for pair in PAIRS if not reasons_against(pair)]

LARGER_MODEL = """
def first_model():
    return ArrayRecord({"w": Array(np.zeros((20, 30))), "b": Array(np.ones(4))})
"""


class Site:
    def get_parameters(self, config):
        return {"w": np.zeros((20, 30)), "b": np.ones(4)}

    def fit(self, model, config):
        return [array + 0.5 for array in model], 1, {}

    def evaluate(self, model, config):
        return float(model[0].sum()), 1, {}


@pytest.fixture(autouse=True)
def _with_an_app_and_keys(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name, value in KEYS.items():
        monkeypatch.setenv(name, value)
    message_app(tmp_path / "app", before=LARGER_MODEL)
    yield
    sys.modules.pop("toy", None)


def run_with(pair, brokered=None):
    keywords = {"rounds": ROUNDS, "min_clients": CLIENTS, "clients_per_round": 3, "out": "run"}
    keywords |= KEYWORDS[pair[0]] | KEYWORDS[pair[1]] | ADJUSTED.get(pair, {})
    clients = keywords["min_clients"]
    if "a simulation" in pair:
        return fedagg.simulate(lambda _: Site(), clients, progress=False, **keywords)
    route = {}
    if brokered:
        route = {"server": brokered.broker.url, "run_id": brokered.run_id}
        keywords |= {
            "mqtt": brokered.broker.url,
            "s3": brokered.store.url,
            "run_id": brokered.run_id,
        }

    def join(address, index):
        is_app = "--flower-app" in pair
        client = fedagg.flower.AppClient("app", {"partition-id": index}) if is_app else Site()
        options = {"server": address, "name": f"n{index}", "reconnect_timeout": 1} | route
        fedagg.start_client(client=client, **options)

    def steer():
        for step in ("train", "stop"):
            assert command("ctl", step, "run").returncode == 0

    def start(address):
        work.extend(threads.submit(join, address, index) for index in range(clients))
        if "--wait-for-commands" in pair:
            work.append(threads.submit(steer))

    work = []
    with ThreadPoolExecutor(clients + 1) as threads:
        run = fedagg.serve(listen="127.0.0.1:0", join_timeout=60, on_listen=start, **keywords)
    assert [done.exception() for done in work] == [None] * len(work)
    return run


def test_every_feature_has_keywords():
    assert list(KEYWORDS) == FEATURES


@pytest.mark.parametrize("pair", ALLOWED, ids=" + ".join)
def test_an_allowed_pair_trains(pair, request):
    run = run_with(pair, request.getfixturevalue("brokered") if "--mqtt" in pair else None)
    assert [record["status"] for record in run.rounds] == ["ok"] * ROUNDS
    assert run.model["w"].mean() > 0.5
    assert (run.model["b"].tolist() == [1] * 4) == ("--frozen" in pair)
    last = run.rounds[-1]
    assert ("staleness" in last) == ("--concurrency" in pair)
    assert ("privacy" in last) == any(name.startswith("--dp") for name in pair)
    codecs = {"codec" in fit for fit in last["fit"]["clients"].values()}
    assert codecs == (set() if "--dp-sample-rate" in pair else {"--compress" in pair})
    assert Path("run/unmasked.jsonl").exists() == any(name.startswith("--secure") for name in pair)


def can_be_written(pair):
    """Two policies cannot be given at once, because they have the same keyword."""
    return not KEYWORDS[pair[0]].keys() & KEYWORDS[pair[1]].keys()


@pytest.mark.parametrize(
    "pair", [p for p in PAIRS if p not in ALLOWED and can_be_written(p)], ids=" + ".join
)
def test_any_other_pair_is_refused_with_its_reason(pair):
    with pytest.raises(
        (ValueError, TypeError), match="|".join([*reasons_against(pair), "uses no network"])
    ):
        run_with(pair)
