"""Runs a trial against a fake kubectl, which can fail in ways that the test clusters cannot."""

import json
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from harness import DEADLINE, FEDAGG, ROOT, running, wait_for

MODEL = (ROOT / "tests/fixtures/release-0.1.0/model.safetensors").read_bytes()


class Lab:
    def __init__(self, folder):
        self.folder, self.cluster = folder, folder / "cluster"
        self.staging = folder / "staging $(é) 'x"
        (self.staging / "data/party-0").mkdir(parents=True)
        (self.staging / "run.yaml").write_text("min_clients: 1")
        (self.cluster / "objects").mkdir(parents=True)
        stand_in = Path(__file__).with_name("stand_in_kubectl.py")
        self.add_program("kubectl", f'exec {sys.executable} -S {stand_in} "$@"')
        self.env = {"PATH": f"{folder}:/usr/bin:/bin", "HOME": str(folder)}
        self.env |= {"CLUSTER": str(self.cluster)}
        (folder / ".kube").mkdir()
        (folder / ".kube/config").touch()

    def add_program(self, name, script):
        (self.folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.folder / name).chmod(0o755)

    def set(self, name, text=""):
        (self.cluster / name).write_text(text)

    @contextmanager
    def start(self, **settings):
        experiment = {"staging_dir": str(self.staging), "cluster_list": [{"context_name": "a b"}]}
        plan = {"experiments": {"experiment_list": [experiment | settings]}}
        (self.folder / "plan").write_text(json.dumps(plan))
        command = [FEDAGG, "experiment", "run", self.folder / "plan"]
        with (
            (self.folder / "log").open("w") as log,
            running(*command, env=self.env, stderr=log) as process,
        ):
            try:
                yield process
            finally:
                for hold in self.cluster.glob("hold-*"):
                    hold.unlink()
                print(self.log())

    def run(self, **settings):
        with self.start(**settings) as process:
            return process.wait(DEADLINE)

    def log(self):
        return (self.folder / "log").read_text()

    def model(self, name="model"):
        return [path.read_bytes() for path in self.staging.glob(f"*/trial_1/{name}.safetensors")]

    def objects(self):
        return [re.sub("-fedagg-[^-]*", "", p.name) for p in self.cluster.glob("objects/*")]

    def calls(self):
        return [json.loads(line) for line in (self.cluster / "calls").read_text().splitlines()]

    def follow_the_instructions(self):
        """Only the aggregator's pod must be left, and the logged commands must save its model."""
        assert self.objects() == ["Pod-agg"]
        self.set("copies", "good")
        for lead in ("to copy its files", "then to delete it"):
            command = re.search(f"{lead}: (.*)", self.log())[1]
            subprocess.run(command, shell=True, env=self.env, check=True, timeout=DEADLINE)
        assert (self.model(), self.model("best"), self.objects()) == ([MODEL], [MODEL], [])


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path)


@pytest.mark.parametrize("sidecar", ["native-sidecar", "ordinary-sidecar"])
def test_an_injected_sidecar_is_not_judged(lab, sidecar):
    lab.set(sidecar)
    assert lab.run(command_timeout="1m") == 0
    assert (lab.model(), lab.objects()) == ([MODEL], [])
    assert "start: error" not in lab.log()
    for call in lab.calls():
        if {"exec", "logs"} & set(call):
            assert any(word.startswith("--container") for word in call)


def test_a_copy_is_tried_until_it_is_whole(lab):
    lab.set("copies", "failed failed cut-in-a-model cut-after-an-entry good")
    assert lab.run() == 0
    assert (lab.model(), lab.objects()) == ([MODEL], [])
    assert not list(lab.staging.glob("*/trial_1/[.p]*"))


@pytest.mark.parametrize("fault", ["failed", "cut-after-an-entry"])
def test_the_pod_is_kept_if_no_copy_succeeds(lab, fault):
    lab.set("copies", fault)
    assert lab.run(start_timeout="8s") == 1
    assert lab.model() == []
    lab.follow_the_instructions()


def test_the_pod_is_kept_if_the_local_disk_is_full_and_ctrl_c_ends_the_wait(lab):
    full = "echo 'tar: Cannot write: No space left on device' >&2; exit 2"
    lab.add_program("tar", f'case "$*" in *--extract*trial_1*) {full};; esac; exec /bin/tar "$@"')
    with lab.start() as process:
        wait_for(lambda: re.search("collecting the run's files: .*No space left", lab.log()))
        process.send_signal(signal.SIGINT)
        wait_for(lambda: "another Ctrl-C" in lab.log())
        process.send_signal(signal.SIGINT)
        assert process.wait(DEADLINE) == 1
    (lab.folder / "tar").unlink()
    lab.follow_the_instructions()


def test_one_ctrl_c_does_not_end_the_collection(lab):
    lab.set("copies", "failed")
    with lab.start() as process:
        wait_for(lambda: "collecting the run's files" in lab.log())
        process.send_signal(signal.SIGINT)
        wait_for(lambda: "SIGINT" in lab.log())
        lab.set("copies", "good")
        assert process.wait(DEADLINE) == 0
    assert (lab.model(), lab.objects()) == ([MODEL], [])


def test_a_broken_copy_leaves_the_backup_whole(lab):
    lab.set("copies", "good cut-in-a-model")
    assert lab.run(start_timeout="8s") == 1
    assert (lab.model(), lab.model("best"), lab.objects()) == ([MODEL], [MODEL], ["Pod-agg"])


@pytest.mark.parametrize("step", ["train", "eval"])
def test_an_eviction_leaves_the_last_backup(lab, step):
    lab.set(f"hold-{step}")
    with lab.start() as process:
        wait_for(lab.model if step == "train" else (lab.cluster / "in-eval").exists)
        lab.set("evicted")
        assert process.wait(DEADLINE) == 1
    assert (lab.model(), lab.objects()) == ([MODEL], [])
    assert "Evicted; the last backup is in" in lab.log()


def test_without_the_keeper_the_files_come_through_the_servers_container(lab):
    lab.set("hold-train")
    with lab.start() as process:
        wait_for((lab.cluster / "in-train").exists)
        lab.set("keeper-killed")
        assert process.wait(DEADLINE) == 1
    assert (lab.model(), lab.objects()) == ([MODEL], [])


def test_kubectl_chooses_the_kubeconfig_unless_the_file_names_one(lab):
    lab.env["KUBECONFIG"] = "/one:/two"
    lab.add_program("kubectl", 'echo "$KUBECONFIG $*" >&2; exit 1')
    assert lab.run() == 1
    assert "/one:/two --context=a b api-versions" in lab.log()
