"""Starts two real clusters, `east` and `west`. Their only network is a veth pair between them."""

import json
import os
import secrets
import shutil
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from harness import run_to_the_end, running, wait_for
from images import buildah

NODES = {"east": 1, "west": 2}
IMAGE = "localhost/fedagg:latest"
# The first user id of the nodes. A kubelet that ran as the real root would change this machine's
# own settings.
FIRST_ID = 100000
PROGRAMS = "etcd kube-apiserver kube-controller-manager kube-proxy kube-scheduler kubectl kubelet"


def eventually(condition):
    """Like `wait_for`, but polls slowly enough to leave processor time for the clusters."""
    return wait_for(lambda: condition() or time.sleep(0.5))


class Clusters(ExitStack):
    def start(self):
        self.folder = Path(tempfile.mkdtemp(prefix="fedagg-"))
        self.callback(shutil.rmtree, self.folder)
        self.kubeconfig = self.folder / "config"
        self._tokens = {name: secrets.token_hex() for name in NODES}
        self._lay_out()
        run_to_the_end("chown", "-R", f"{FIRST_ID}:{FIRST_ID}", self.folder)
        east, west = (self._start_node(name) for name in NODES)
        self._enter = ["nsenter", f"--target={east}", "--net"]
        self.run("ip", "link", "add", "wan", "type", "veth", "peer", "name", "wan", "netns", west)
        eventually(lambda: all((self.folder / name / "ready").exists() for name in NODES))

    def _lay_out(self):
        (self.folder / "bin").mkdir()
        for program in PROGRAMS.split():
            shutil.copy(Path(os.environ["FEDAGG_KUBERNETES"], program), self.folder / "bin")
        shutil.copy(Path(__file__).with_name("node.sh"), self.folder)
        for image in ("fedagg", "pause"):
            name = f"localhost/{image}:latest"
            buildah("push", "--quiet", name, f"docker-archive:{self.folder / image}.tar:{name}")
        self.kubeconfig.write_text(self._kubeconfig("west"))
        for name in NODES:
            (self.folder / name).mkdir()
            (self.folder / name / "config").write_text(self._kubeconfig(name))
            (self.folder / name / "tokens.csv").write_text(
                f"{self._tokens[name]},admin,1,system:masters"
            )

    def _kubeconfig(self, current):
        config = {"current-context": current, "clusters": [], "contexts": [], "users": []}
        for name, number in NODES.items():
            authority = str(self.folder / name / "certs/apiserver.crt")
            cluster = {
                "server": f"https://10.90.0.{number}:6443",
                "certificate-authority": authority,
            }
            config["clusters"].append({"name": name, "cluster": cluster})
            config["contexts"].append({"name": name, "context": {"cluster": name, "user": name}})
            config["users"].append({"name": name, "user": {"token": self._tokens[name]}})
        return json.dumps(config)

    def _start_node(self, name):
        """Starts a node, and returns the id of a process in the node's network namespace."""

        def has_own(kind, process):
            return os.readlink(f"/proc/{process.pid}/ns/{kind}") != os.readlink(
                f"/proc/self/ns/{kind}"
            )

        holder = self.enter_context(running("unshare", "--user", "sleep", "infinity"))
        wait_for(lambda: has_own("user", holder))
        for kind in ("uid", "gid"):
            Path(f"/proc/{holder.pid}/{kind}_map").write_text(f"0 {FIRST_ID} 65536")
        command = ["nsenter", f"--target={holder.pid}", "--user", "unshare", "--net", "--mount"]
        command += ["--uts", "--ipc", "--pid", "--kill-child", "--mount-proc"]
        command += ["bash", "../node.sh", NODES[name]]
        env = {"PATH": f"{self.folder}/bin:/usr/sbin:/usr/bin", "HOME": str(self.folder / name)}
        node = self.enter_context(running(*command, cwd=self.folder / name, env=env))
        wait_for(lambda: has_own("net", node))
        return node.pid

    def command(self, *words):
        """Wraps a command so that it can reach both clusters, and finds kubectl and helm."""
        path = f"{os.environ['FEDAGG_KUBERNETES']}:/usr/sbin:/usr/bin"
        # Under nohup the program would inherit an ignored SIGHUP, and keep ignoring it.
        env = ["env", "-i", "--default-signal", f"PATH={path}", f"HOME={self.folder}"]
        return [*self._enter, *env, *map(str, words)]

    def run(self, *words, text=None):
        done = subprocess.run(
            self.command(*words), input=text, capture_output=True, text=True, timeout=300
        )
        assert done.returncode == 0, done.stderr
        return done.stdout


class Namespace:
    """A new Kubernetes namespace, which admits only pods that meet the `restricted` standard."""

    def __init__(self, clusters, context, name):
        self.clusters, self.context, self.name = clusters, context, name
        self.kubectl("create", "namespace", name)
        self.kubectl("label", "namespace", name, "pod-security.kubernetes.io/enforce=restricted")
        eventually(lambda: self.get("serviceaccounts"))

    def kubectl(self, *words, text=None):
        where = [f"--kubeconfig={self.clusters.kubeconfig}", f"--context={self.context}"]
        return self.clusters.run("kubectl", *where, f"--namespace={self.name}", *words, text=text)

    def get(self, *what):
        return json.loads(self.kubectl("get", "--output=json", *what))["items"]

    def create(self, kind, name, api="v1", **fields):
        manifest = {"apiVersion": api, "kind": kind, "metadata": {"name": name}, **fields}
        self.kubectl("create", "--filename=-", text=json.dumps(manifest))

    def add_volume(self):
        """Creates a PersistentVolume, and returns the folder that holds its files.

        The volume's storage class has the same name as this namespace.
        """
        folder = self.clusters.folder / f"{self.context}-{self.name}"
        folder.mkdir()
        folder.chmod(0o777)
        spec = {"capacity": {"storage": "10Gi"}, "accessModes": ["ReadWriteOnce"]}
        spec |= {"storageClassName": self.name, "hostPath": {"path": str(folder)}}
        self.create("PersistentVolume", self.name, spec=spec)
        return folder
