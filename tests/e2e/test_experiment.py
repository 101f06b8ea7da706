"""What `fedagg experiment` does without a cluster."""

import json

import pytest
import yaml
from harness import fedagg

LEAST = """
experiments:
  experiment_list:
    - staging_dir: staging
      cluster_list: [{context_name: east, namespace: lab}, {context_name: west}]
"""


@pytest.fixture
def run(tmp_path):
    for party in range(5):
        (tmp_path / f"staging/data/party-{party}").mkdir(parents=True)
    (tmp_path / "staging/run.yaml").write_text("rounds: 3")

    def run(text, *flags, path=""):
        (tmp_path / "plan.yaml").write_bytes(text.encode() if isinstance(text, str) else text)
        env = {"HOME": str(tmp_path), "PATH": path}
        return fedagg("experiment", "run", tmp_path / "plan.yaml", *flags, env=env)

    return run


def pods(run):
    assert run.returncode == 0, run.stderr
    return [o for o in yaml.safe_load_all(run.stdout) if o["kind"] == "Pod"]


def main(pod):
    return pod["spec"]["containers"][0]


def test_the_defaults(run, tmp_path):
    found = pods(run(LEAST, "--dry-run"))
    assert [pod["metadata"].get("namespace") for pod in found] == ["lab", "lab", None]
    for pod in found:
        assert main(pod)["image"] == "fedagg:latest"
        assert main(pod)["resources"]["limits"] == {"cpu": "2", "memory": "4Gi"}
    assert {path.name for path in (tmp_path / "staging").iterdir()} == {"data", "run.yaml"}


def test_parties_are_split_evenly_and_get_what_was_asked_for(run):
    text = LEAST + "      num_parties: 5\n      data: {pvc_name: images, shared: true}\n"
    text += "  default: {image_name: 'ours:1'}\n"
    text += (
        "cluster: {agg_pod: {mem: 1Gi, gpu: 2, node_selector: {pool: a}}, "
        "image_pull_secrets: [key], party_pod: {image: mine, command: [a, 'b c', no]}}"
    )
    aggregator, *parties = pods(run(text, "--dry-run"))
    assert main(aggregator)["image"] == "ours:1"
    assert (aggregator["spec"]["nodeSelector"], "nodeSelector" in parties[0]["spec"]) == (
        {"pool": "a"},
        False,
    )
    assert parties[0]["spec"]["imagePullSecrets"] == [{"name": "key"}]
    assert main(aggregator)["resources"]["limits"] == {
        "cpu": "2",
        "memory": "1Gi",
        "nvidia.com/gpu": 2,
    }
    assert [pod["metadata"].get("namespace") for pod in parties] == ["lab"] * 3 + [None] * 2
    assert (main(parties[4])["image"], main(parties[4])["command"]) == ("mine", ["a", "b c", "no"])
    assert {"name": "FEDAGG_SHARD", "value": "4/5"} in main(parties[4])["env"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_file_reads_the_same_however_it_was_saved(run, encoding):
    text = LEAST + "      name: café"
    saved = text.replace("\n", "\r\n").encode(encoding)
    assert pods(run(saved, "--dry-run")) == pods(run(text, "--dry-run"))


def test_an_experiment_may_merge_another_and_the_defaults(run):
    text = """
experiments:
  default: &default {exec_mode: parallel, image_name: "ours:1"}
  experiment_list:
    - &first {<<: *default, staging_dir: staging, cluster_list: [{context_name: east}]}
    - {image_name: "ours:2", <<: *first}
---
"""
    images = [main(pod)["image"] for pod in pods(run(text, "--dry-run"))]
    assert images == ["ours:1"] * 3 + ["ours:2"] * 3


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "there is no experiments.experiment_list"),
        ("experiments: {experiment_list: [{name: a}]}", "staging_dir is required"),
        ("experiments: {experiment_list: [{staging_dir: a}]}", "cluster_list is required"),
        (LEAST + "      num_trails: 2", "plan.yaml:6: experiment_list: unknown key 'num_trails'"),
        (LEAST + '      image_name: "x\n      num_trials: 2\n', ":6: not valid YAML: a quote is"),
        (LEAST + "      exec_mode: parallel", "can only be set in experiments.default"),
        (LEAST + "      num_parties: 6", "data/party-5"),
        (LEAST + "      name: ../a", "will name a folder"),
        (LEAST + "  default: {commands: {aggregator: [STOP, EVAL]}}", "no command can follow STOP"),
        (LEAST + "  default: {commands: {aggregator: [FIT]}}", "'FIT' is not one of start, "),
        (LEAST + "cluster: {agg_pod: {memory: 4GB}}", "'4GB' is not an amount such as 4Gi"),
        (LEAST + "cluster: {agg_pod: {memory: 4Gi, mem: 1Gi}}", "'mem' is set twice"),
        (LEAST + "      host: a.example:443", "without a port"),
        (LEAST.replace("lab", "--all"), "is not a Kubernetes name"),
        (LEAST, ".kube/config"),
        (LEAST + "cluster: {kube_config_location: plan.yaml}", "no kubectl or oc on the PATH"),
    ],
)
def test_a_bad_file_exits_2_with_the_cause(run, text, cause):
    done = run(text)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("ruond: 1", "run.yaml:1: unknown"),
        ("{rule: krum, byzantine: 1}", "a round wants 5 clients, but num_parties is 2"),
        ("{round_key: a, evaluate_config: {a: 1}}", "--evaluate-config cannot set a"),
        ("initial-model: ../a", "must be inside"),
        ("certs: mine", "each trial makes its own credentials"),
    ],
)
def test_a_bad_run_file_is_found_before_any_pod_starts(run, tmp_path, text, cause):
    (tmp_path / "staging/run.yaml").write_text(text)
    done = run(LEAST, "--dry-run")
    assert done.returncode == 2
    assert cause in done.stderr


def test_oc_stands_in_for_kubectl_and_gets_its_arguments_whole(run, tmp_path):
    (tmp_path / "oc").write_text(
        f'#!/bin/sh\nprintf "%s\\n" "$@" >{tmp_path}/said\necho no entry >&2; exit 1'
    )
    (tmp_path / "oc").chmod(0o755)
    text = LEAST.replace("east", "'$(a); b'") + "cluster: {kube_config_location: plan.yaml}"
    assert run(text, path=str(tmp_path)).returncode == 1
    assert "--context=$(a); b" in (tmp_path / "said").read_text().splitlines()
    (results,) = tmp_path.glob("staging/fedagg-*Z")
    assert "no entry" in (results / "error.log").read_text()
    summary = json.loads((results / "summary.json").read_text())
    assert summary["trials"][0]["reason"] == "$(a); b: no entry"
