"""`fedagg experiment run` on two real clusters. tests/e2e/test_experiment.py needs no cluster."""

import json
import shutil
import signal
import statistics
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml
from clusters import IMAGE, eventually
from harness import FEDAGG, ROOT, RunFolder, running

DATA = Path("/usr/share/datasets/fashion-mnist")
SMALL = {"cpu": "100m", "mem": "300Mi"}


class Lab:
    def __init__(self, folder, clusters, spaces):
        self.staging, self.clusters, self.spaces = folder / "staging $(é) 'x", clusters, spaces
        (self.staging / "data").mkdir(parents=True)
        for party in range(3):
            (self.staging / f"data/party-{party}").symlink_to(DATA)
        (self.staging / "run.yaml").write_text("rounds: 2\n")
        self.file = folder / "experiments.yaml"

    def cluster_objects(self):
        kinds = "pods,services,secrets,configmaps,persistentvolumeclaims"
        return [space.kubectl("get", kinds, "--output=name") for space in self.spaces]

    @contextmanager
    def start(self, *experiments, cluster=None, **default):
        """Starts the experiments. They must leave the clusters and the kubeconfig unchanged."""
        places = [{"context_name": s.context, "namespace": s.name} for s in self.spaces]
        common = {"staging_dir": str(self.staging), "cluster_list": places}
        settings = {
            "kube_config_location": str(self.clusters.kubeconfig),
            "image_pull_policy": "Never",
        }
        settings |= {"agg_pod": SMALL, "party_pod": SMALL} | (cluster or {})
        listed = [common | experiment for experiment in experiments]
        plan = {"default": {"image_name": IMAGE} | default, "experiment_list": listed}
        self.file.write_text(yaml.safe_dump({"cluster": settings, "experiments": plan}))
        for space in self.spaces:
            space.create("Secret", "fedagg-bystander")
            space.kubectl(
                "label",
                "secret/fedagg-bystander",
                "fedagg-trial=another",
                "app.kubernetes.io/managed-by=fedagg",
            )
            eventually(lambda space=space: space.get("configmaps"))
        before = self.cluster_objects(), self.clusters.kubeconfig.read_bytes()
        command = self.clusters.command(FEDAGG, "experiment", "run", self.file)
        with running(*command, stdout=subprocess.PIPE) as process:
            yield process
        assert (self.cluster_objects(), self.clusters.kubeconfig.read_bytes()) == before

    def run(self, *experiments, status=0, **options):
        with self.start(*experiments, **options) as process:
            output = process.communicate(timeout=600)[0]
            assert process.returncode == status
        return output

    def results(self, name="fedagg"):
        (folder,) = self.staging.glob(f"{name}-2*Z")
        return folder

    def read(self, path, name="fedagg"):
        return (self.results(name) / path).read_text()

    def has_logged(self, text):
        return any(text in log.read_text() for log in self.staging.glob("*/info.log"))


@pytest.fixture
def lab(tmp_path, clusters, spaces):
    return Lab(tmp_path, clusters, spaces)


def test_two_parallel_experiments_of_two_trials_across_two_clusters(lab):
    steps = ["START", "TRAIN", "SYNC", "EVAL", "SAVE", "STOP"]
    first = {"name": "two", "num_trials": 2}
    second = {"name": "three", "num_trials": 2, "num_parties": 3, "commands": {"aggregator": steps}}
    output = lab.run(first, second, exec_mode="parallel")

    for name, parties in (("two", 2), ("three", 3)):
        summary = json.loads(lab.read("summary.json", name))
        assert [trial["seed"] for trial in summary["trials"]] == [1, 2]
        accuracies = []
        for trial in ("trial_1", "trial_2"):
            run = RunFolder(lab.results(name) / trial)
            assert [len(record["accepted"]) for record in run.rounds()] == [parties] * 2
            assert run.model()[0].shape == (784, 64)
            accuracies.append(run.rounds()[-1]["metrics"]["accuracy"])
            logs = {path.name: path.read_text() for path in (run.path / "logs").iterdir()}
            assert set(logs) == {"agg.out", *(f"party-{i}.out" for i in range(parties))}
            assert "listening on" in logs["agg.out"]
        assert min(accuracies) > 0.8
        assert accuracies[0] != accuracies[1]
        spread = summary["figures"]["accuracy"]
        assert spread["mean"] == pytest.approx(statistics.mean(accuracies))
        assert spread["stddev"] == pytest.approx(statistics.stdev(accuracies))
        assert f"{name}: 2 of 2 trials done" in output
        assert lab.read("error.log", name) == ""
        assert "party-0 in east will dial 10.96.1." in lab.read("info.log", name)
        assert f"party-{parties - 1} in west will dial 10.90.0.1:3" in lab.read("info.log", name)
    assert (lab.results("three") / "trial_2/saved/000002.safetensors").exists()
    times = [
        [line[:20] for line in lab.read("info.log", name).splitlines()] for name in ("two", "three")
    ]
    assert max(each[0] for each in times) < min(each[-1] for each in times)


def test_the_users_own_command_with_data_on_claims_and_a_load_balancer(lab):
    shutil.rmtree(lab.staging / "data")
    for party, space in enumerate(lab.spaces):
        folder = shutil.copytree(DATA, space.add_volume() / f"party-{party}")
        (folder / "owner").write_text(f"the data of {space.context}")
        spec = {"accessModes": ["ReadWriteOnce"], "storageClassName": space.name}
        spec["resources"] = {"requests": {"storage": "1Gi"}}
        space.create("PersistentVolumeClaim", "data", spec=spec)
    script = 'echo "$FEDAGG_NAME has $(cat $FEDAGG_DATA/owner)"; exec fedagg client '
    script += "--server $FEDAGG_SERVER --ca $FEDAGG_CA --data $FEDAGG_DATA --shard 0/10"
    own = {"party_pod": SMALL | {"image": IMAGE, "command": ["sh", "-c", script]}}
    with lab.start(
        {"data": {"pvc_name": "data"}, "expose": "LoadBalancer"}, cluster=own
    ) as process:
        # The test assigns the address, as a cloud's controller would. kube-proxy then serves it.
        (service,) = eventually(lambda: lab.spaces[0].get("services"))
        status = json.dumps({"status": {"loadBalancer": {"ingress": [{"ip": "10.90.0.1"}]}}})
        name = service["metadata"]["name"]
        lab.spaces[0].kubectl("patch", "service", name, "--subresource=status", "--patch", status)
        assert process.wait(300) == 0
    assert "party-1 in west will dial 10.90.0.1:8080" in lab.read("info.log")
    assert "party-1 has the data of west" in lab.read("trial_1/logs/party-1.out")


def test_a_step_outlasts_its_connection_and_files_may_be_named_twice(lab, tmp_path):
    (lab.staging / "aggregator").mkdir()
    shutil.copy(
        ROOT / "tests/fixtures/release-0.1.0/model.safetensors", lab.staging / "aggregator/a"
    )
    (lab.staging / "aggregator/b").symlink_to("a")
    command = """sleep 3; cmp aggregator/a aggregator/b && echo '{"same": 1}'"""
    (lab.staging / "run.yaml").write_text(json.dumps({"rounds": 2, "evaluate-command": command}))
    cut = f'case "$*" in *"ctl train"*) mkdir {tmp_path}/cut && exec timeout 2 kubectl "$@"; esac'
    (flaky := tmp_path / "flaky").write_text(f'#!/bin/sh\n{cut}\nexec kubectl "$@"\n')
    flaky.chmod(0o755)
    lab.run({}, cluster={"kubectl": str(flaky)})
    assert "exited with status 124" in lab.read("info.log")
    assert json.loads(lab.read("summary.json"))["figures"]["server.same"]["mean"] == 1
    assert len(RunFolder(lab.results() / "trial_1").rounds()) == 2


INJECTOR = """
import json, subprocess, sys
if "create" not in sys.argv:
    sys.exit(subprocess.run(["kubectl", *sys.argv[1:]]).returncode)
made = json.load(sys.stdin)
for pod in (each["spec"] for each in made["items"] if each["kind"] == "Pod"):
    proxy = pod["initContainers"][0] | {"command": ["sh", "-c", "sleep infinity"]}
    pod["initContainers"].insert(0, proxy | {"name": "native", "restartPolicy": "Always"})
    pod["containers"].insert(0, proxy | {"name": "ordinary"})
sys.exit(subprocess.run(["kubectl", *sys.argv[1:]], input=json.dumps(made), text=True).returncode)
"""


def test_sidecars_of_both_kinds_may_be_injected(lab, tmp_path):
    (injector := tmp_path / "injector").write_text(f"#!{sys.executable}{INJECTOR}")
    injector.chmod(0o755)
    lab.run({}, cluster={"kubectl": str(injector)})
    assert len(RunFolder(lab.results() / "trial_1").rounds()) == 2
    assert "listening on" in lab.read("trial_1/logs/agg.out")


def test_each_failure_is_named_and_cleaned_up(lab):
    broken = lab.staging.with_name("broken")
    shutil.copytree(lab.staging, broken, symlinks=True)
    (broken / "data/party-1").unlink()
    (broken / "data/party-1").mkdir()
    nowhere = [{"context_name": "north"}]
    lab.run(
        {"name": "image", "image_name": "localhost/absent:1"},
        {"name": "context", "cluster_list": nowhere},
        {"name": "crash", "staging_dir": str(broken), "num_trials": 2},
        {"name": "slow", "command_timeout": "1ms"},
        exec_mode="parallel",
        status=1,
    )
    assert "agg in east cannot pull its image: ErrImageNeverPull" in lab.read("error.log", "image")
    assert "ErrImageNeverPull" in lab.read("trial_1/logs/agg.pod", "image")
    assert "north" in lab.read("error.log", "context")
    assert "not done within 1ms" in lab.read("error.log", "slow")
    lab.staging = broken
    assert "party-1 in west crashed with status 2" in lab.read("error.log", "crash")
    for path in ("error.log", "trial_1/logs/party-1.out"):
        assert "train-images" in lab.read(path, "crash")
    assert "listening on" in lab.read("trial_1/logs/agg.out", "crash")
    assert [t["status"] for t in json.loads(lab.read("summary.json", "crash"))["trials"]] == [
        "failed"
    ]


def test_an_unschedulable_pod_is_reported_with_the_reason(lab):
    lab.run({"start_timeout": "5s"}, cluster={"agg_pod": SMALL | {"gpu": 1}}, status=1)
    assert "agg in east cannot be scheduled" in lab.read("error.log")
    assert "Insufficient nvidia.com/gpu" in lab.read("error.log")


def test_ctrl_c_in_training_keeps_the_logs_and_the_rounds_so_far(lab):
    (lab.staging / "run.yaml").write_text("rounds: 100000\n")
    with lab.start({}, {"name": "next"}) as process:
        eventually(lambda: lab.has_logged("start: ready"))
        logs = ["logs", "--selector=fedagg-role=agg", "--container=main"]
        eventually(lambda: "accuracy" in lab.spaces[0].kubectl(*logs))
        process.send_signal(signal.SIGINT)
        assert process.wait(300) == 1
    assert "interrupted" in lab.read("error.log")
    assert RunFolder(lab.results() / "trial_1").model()
    assert json.loads(lab.read("trial_1/run.json"))["state"] == "stopped"
    assert (lab.results() / "trial_1/logs/party-1.out").exists()
    assert list(lab.staging.glob("next-*")) == []


def test_only_the_shape_of_a_route_against_a_stand_in_for_its_api(lab):
    lab.spaces.reverse()  # No other test has its aggregator in the west.
    home, away = lab.spaces
    free = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    schema = {"openAPIV3Schema": free}
    spec = {"group": "route.openshift.io", "scope": "Namespaced"}
    spec["names"] = {"kind": "Route", "plural": "routes"}
    spec["versions"] = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
    home.create(
        "CustomResourceDefinition",
        "routes.route.openshift.io",
        "apiextensions.k8s.io/v1",
        spec=spec,
    )
    eventually(lambda: "route.openshift.io" in home.kubectl("api-versions"))

    with lab.start({}) as process:
        (route,), (service,) = eventually(lambda: home.get("routes")), home.get("services")
        router = {"host": "agg.apps.test", "conditions": [{"type": "Admitted", "status": "True"}]}
        admission = json.dumps({"status": {"ingress": [router]}})
        home.kubectl(
            "patch", "route", route["metadata"]["name"], "--type=merge", "--patch", admission
        )
        (party,) = eventually(lambda: away.get("pods"))
        process.send_signal(signal.SIGHUP)
        assert process.wait(300) == 1
    assert route["spec"]["tls"] == {"termination": "passthrough"}
    assert route["spec"]["to"] == {"kind": "Service", "name": service["metadata"]["name"]}
    assert route["spec"]["port"]["targetPort"] == service["spec"]["ports"][0]["name"]
    assert {"name": "FEDAGG_SERVER", "value": "agg.apps.test:443"} in party["spec"]["containers"][
        0
    ]["env"]
    assert home.get("routes") == []
