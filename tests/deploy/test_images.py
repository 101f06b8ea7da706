"""Runs the images without a container engine. Each program is process 1, on a read-only root."""

import json
import os
import shutil
import signal
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
from harness import ROOT, RunFolder, run_to_the_end, running, wait_for
from images import buildah, configuration

START = """
root=$1 user=$2 home=$3; shift 3
mount --bind "$root" "$root"
mount --rbind /dev "$root/dev"
mount -t proc proc "$root/proc"
while [ "$1" != -- ]; do mkdir -p "$root$2"; mount --bind -o "$3" "$1" "$root$2"; shift 3; done
shift
mount -o remount,bind,ro "$root"
exec chroot --userspec="$user" "$root" env -i --chdir="$home" PATH=/usr/bin "$@"
"""


class Engine(ExitStack):
    """A minimal container engine.

    Its containers share a network that has only loopback. Every service's name resolves to it.
    """

    def __init__(self, folder):
        super().__init__()
        self._folder, self._roots = folder, {}
        script = "ip link set lo up; echo; exec sleep infinity"
        network = self.enter_context(
            running("unshare", "--net", "sh", "-c", script, stdout=subprocess.PIPE)
        )
        network.stdout.readline()
        self._enter = ["nsenter", f"--target={network.pid}", "--net"]

    def root(self, image):
        if image not in self._roots:
            container = buildah("from", "--pull-never", f"localhost/{image}")
            self.callback(buildah, "rm", container)
            self._roots[image] = Path(buildah("mount", container))
            (self._roots[image] / "etc/hosts").write_text(
                "127.0.0.1 localhost aggregator status broker store\n"
            )
        return self._roots[image]

    def volume(self, name):
        """Returns a volume's folder. A new volume is a copy of the image's /var/lib/fedagg."""
        if not (self._folder / name).exists():
            run_to_the_end("cp", "-a", self.root("fedagg") / "var/lib/fedagg", self._folder / name)
        return self._folder / name

    def start(
        self,
        image,
        *arguments,
        volumes=(),
        user=None,
        entrypoint=None,
        variables=(),
        home=None,
        **options,
    ):
        config = configuration(image)
        command = [
            *self._enter,
            "unshare",
            "--pid",
            "--kill-child",
            "--mount-proc",
            "sh",
            "-ec",
            START,
            "-",
        ]
        command += [self.root(image), user or config["User"], home or config["WorkingDir"]]
        for name, target, mode in volumes:
            command += [self.volume(name), target, mode]
        command += [
            "--",
            *variables,
            *(entrypoint or config["Entrypoint"]),
            *(arguments or config["Cmd"]),
        ]
        return self.enter_context(running(*command, **options))

    def start_from_this_machine(self, service):
        """Runs this machine's broker or store as a service, inside the aggregator's image."""
        prefix = Path(shutil.which("minio")).parents[1]
        root = self.root("fedagg")
        mounts = [(prefix, "/opt", "ro"), ("tmp", "/tmp", "rw")]
        for volume in service["volumes"]:
            if volume["type"] == "volume":
                mounts.append((volume["source"], volume["target"], "rw"))
            else:
                (root / volume["target"][1:]).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(volume["source"], root / volume["target"][1:])
        variables = ["PATH=/opt/bin:/opt/sbin:/usr/bin", "HOME=/tmp", *variables_of(service)]
        command = [word.replace("$$", "$") for word in service["command"]]
        self.start(
            "fedagg",
            *command,
            entrypoint=service["entrypoint"],
            volumes=mounts,
            variables=variables,
        )


def stop(container):
    (first,) = Path(f"/proc/{container.pid}/task/{container.pid}/children").read_text().split()
    os.kill(int(first), signal.SIGTERM)
    return container.wait(10)


@pytest.fixture
def engine(tmp_path):
    with Engine(tmp_path) as engine:
        yield engine


def test_the_cpu_aggregator_is_under_250_mb(tmp_path):
    buildah("push", "--quiet", "localhost/fedagg", f"docker-archive:{tmp_path / 'image.tar'}")
    assert (tmp_path / "image.tar").stat().st_size < 250e6


@pytest.mark.parametrize("image", ["fedagg", "fedagg-client"])
def test_the_user_is_a_number_and_not_root(image):
    assert int(configuration(image)["User"].split(":")[0]) > 0


@pytest.mark.parametrize("image", ["fedagg", "fedagg-cuda"])
def test_any_user_can_serve_be_checked_stop_and_resume(engine, image):
    if image == "fedagg-cuda" and not Path("/usr/local/cuda").exists():
        pytest.skip("there is no CUDA Toolkit")
    version = engine.start(image, "--version", stdout=subprocess.PIPE).communicate()[0]
    assert ("cuda" in version) == (image == "fedagg-cuda")
    (state,) = configuration(image)["Volumes"]
    anybody = {"user": "1000650000:4321"}
    certs = {**anybody, "volumes": [("certs", "/etc/fedagg", "ro")]}
    both = {**anybody, "volumes": [("state", state, "rw"), *certs["volumes"]]}
    make = engine.start(
        image, "certs", "--out=.", "--clients=a,b", volumes=[("certs", state, "rw")], **anybody
    )
    assert make.wait() == 0

    def is_healthy(checked=image):
        check = configuration(checked)["Healthcheck"]["Test"]
        return engine.start(checked, *check[2:], entrypoint=check[1:2], **both).wait() == 0

    def join(name):
        flags = ["--ca=ca.pem", f"--cert=clients/{name}.pem", f"--key=clients/{name}.key"]
        return engine.start("fedagg-client", "client", *flags, home="/etc/fedagg", **certs)

    assert not is_healthy()
    server = engine.start(image, *configuration(image)["Cmd"], "--rounds=100000", **both)
    wait_for(is_healthy)
    a, b = join("a"), join("b")
    run = RunFolder(engine.volume("state") / "run")
    wait_for((run.path / "rounds.jsonl").exists)
    assert is_healthy("fedagg-client")
    assert stop(server) == 1
    assert json.loads((run.path / "run.json").read_text())["state"] == "stopped"
    assert stop(b) == 0
    assert not is_healthy()
    wait_for(lambda: not is_healthy("fedagg-client"))
    assert a.poll() is None

    committed, b = run.rounds()[0], join("b")
    server = engine.start(
        image, *configuration(image)["Cmd"], f"--rounds={len(run.rounds()) + 2}", **both
    )
    assert [process.wait(120) for process in (server, a, b)] == [0, 0, 0]
    assert run.rounds()[0] == committed


def start_service(engine, service):
    mounts = [
        (v["source"], v["target"], "ro" if v.get("read_only") else "rw")
        for v in service.get("volumes", ())
    ]
    options = {"entrypoint": service.get("entrypoint"), "home": service.get("working_dir")}
    return engine.start(
        service["image"],
        *service["command"],
        volumes=mounts,
        variables=variables_of(service),
        **options,
    )


def variables_of(service):
    return [f"{name}={value}" for name, value in service.get("environment", {}).items()]


def compose(name):
    if not os.environ.get("FEDAGG_COMPOSE"):
        pytest.skip("there is no micromamba to get Compose with")
    command = [
        os.environ["FEDAGG_COMPOSE"],
        f"--file={ROOT / 'docker' / name}",
        "config",
        "--format=json",
    ]
    return json.loads(run_to_the_end("env", "PASSWORD=only-a-test", *command, quiet=True))[
        "services"
    ]


def test_the_services_of_the_compose_file_train(engine):
    services = compose("compose.yaml")
    certs = services.pop("certs")
    assert [start_service(engine, certs).wait() for _ in range(2)] == [0, 0]
    assert_they_train(engine, services)


def test_only_the_shape_of_a_network_that_keeps_clients_from_the_status_page():
    services = compose("compose.yaml")
    aggregator = services.pop("aggregator")
    host = aggregator["command"][aggregator["command"].index("--http") + 1].split(":")[0]
    networks = aggregator["networks"].items()
    (own,) = (name for name, options in networks if host in (options or {}).get("aliases", ()))
    assert not any(own in service["networks"] for service in services.values())
    assert [port["host_ip"] for port in aggregator["ports"]] == ["127.0.0.1"]


def test_those_of_the_mqtt_file_do_with_our_own_broker_and_store_for_its_images(engine):
    services = compose("compose.mqtt.yaml")
    assert services["store"]["image"].startswith("quay.io/minio/minio:RELEASE.")  # Not Docker Hub.
    for name in ("broker", "store"):
        engine.start_from_this_machine(services.pop(name))
    assert_they_train(engine, services)


def assert_they_train(engine, services):
    processes = [start_service(engine, service) for service in services.values()]
    assert [process.wait(120) for process in processes] == [0, 0, 0]
    assert RunFolder(engine.volume("state") / "run").rounds()[9]["metrics"]["accuracy"] > 0.8
