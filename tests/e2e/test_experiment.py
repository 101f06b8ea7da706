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


def test_only_a_container_that_asks_for_a_gpu_sees_any(run):
    void = {"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}
    found = pods(run(LEAST + "cluster: {agg_pod: {gpu: 1}}", "--dry-run"))
    containers = [c for p in found for c in p["spec"]["initContainers"] + p["spec"]["containers"]]
    assert [c for c in containers if void not in c.get("env", ())] == [main(found[0])]


def test_the_aggregator_has_memory_and_disk_for_50_updates_of_100_mb(run):
    text = LEAST + "      num_parties: 50\n      data: {shared: true}\n"
    aggregator = pods(run(text, "--dry-run"))[0]
    resources = main(aggregator)["resources"]
    spilled, checkpoints = 50 * 100, 20 * 100
    assert resources["requests"]["ephemeral-storage"] == f"{spilled + checkpoints}M"
    assert resources["limits"] == {"cpu": "2", "memory": "4Gi"}
    assert {"name": "state", "emptyDir": {}} in aggregator["spec"]["volumes"]
    chosen = pods(run(text + "cluster: {agg_pod: {disk: 1Gi}}", "--dry-run"))[0]
    assert main(chosen)["resources"]["requests"]["ephemeral-storage"] == "1Gi"


def test_the_status_stays_in_the_pod_and_a_mesh_passes_tls_through(run):
    done = run(LEAST, "--dry-run")
    (service,) = (o for o in yaml.safe_load_all(done.stdout) if o["kind"] == "Service")
    assert service["spec"]["ports"] == [{"name": "grpc", "port": 8080, "appProtocol": "tcp"}]
    assert "--http=127.0.0.1:8081" in main(pods(done)[0])["command"]


def test_only_the_shape_of_asking_openshift_for_an_image_stream(run):
    for pod in pods(run(LEAST + "      image_name: ibmfl:latest", "--dry-run")):
        assert main(pod)["image"] == "ibmfl:latest"
        assert (
            pod["metadata"]["annotations"]["alpha.image.policy.openshift.io/resolve-names"] == "*"
        )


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
        (LEAST + "cluster: {kube_config_location: ~/absent}", "kube_config_location: "),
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
    said = set((tmp_path / "said").read_text().splitlines())
    assert {"--context=$(a); b", f"--kubeconfig={tmp_path / 'plan.yaml'}"} <= said
    (results,) = tmp_path.glob("staging/fedagg-*Z")
    assert "no entry" in (results / "error.log").read_text()
    summary = json.loads((results / "summary.json").read_text())
    assert summary["trials"][0]["reason"] == "$(a); b: no entry"
