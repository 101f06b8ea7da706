import json
import os
import subprocess
from contextlib import ExitStack

import pytest
import yaml
from clusters import IMAGE, eventually
from harness import FEDAGG, ROOT, RunFolder, fedagg, running

CHART = ROOT / "packaging/helm/fedagg"
SECURE = {"tls": {"secretName": "tls"}, "roster": {"secretName": "roster"}}


def render(values, *flags):
    command = [
        f"{os.environ['FEDAGG_KUBERNETES']}/helm",
        "template",
        "agg",
        CHART,
        "--values=-",
        *flags,
    ]
    run = subprocess.run(
        command, input=json.dumps(values), capture_output=True, text=True, timeout=60
    )
    objects = filter(None, yaml.safe_load_all(run.stdout))
    return run.stderr or {
        (o["kind"], o["metadata"]["name"].removeprefix("agg")[:5]): o for o in objects
    }


def pod_of(objects):
    return next(o for o in objects.values() if o["kind"] == "Job")["spec"]["template"]["spec"]


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({}, "or insecure=true"),
        ({"tls": SECURE["tls"]}, "or insecure=true"),
        ({"insecure": True, "route": {"enabled": True}}, "needs tls.secretName"),
        ({"insecure": True, "gpu": 1}, "gpu"),
        ({"insecure": True, "run": {"fit_config": {"mu": 1.0}}}, "write 'run: |'"),
    ],
)
def test_bad_values_are_refused(values, cause):
    assert cause in render(values)


def test_only_the_shape_of_what_a_plain_cluster_lacks():
    options = {"route": {"enabled": True}, "serviceMonitor": {"enabled": True}, "gpus": 2}
    objects = render(SECURE | options, "--api-versions=security.openshift.io/v1")
    route, monitor = objects["Route", ""]["spec"], objects["ServiceMonitor", ""]["spec"]
    assert (route["to"]["name"], route["tls"]) == ("agg", {"termination": "passthrough"})
    assert route["port"]["targetPort"] == objects["Service", ""]["spec"]["ports"][0]["name"]
    scraped = objects["Service", "-http"]
    assert monitor["selector"]["matchLabels"] == scraped["metadata"]["labels"]
    assert monitor["endpoints"][0]["port"] == scraped["spec"]["ports"][0]["name"]
    assert pod_of(objects)["containers"][0]["resources"]["limits"] == {
        "memory": "4Gi",
        "nvidia.com/gpu": 2,
    }
    assert "fsGroup" not in pod_of(objects)["securityContext"]


def test_settings_may_be_a_file(tmp_path):
    (tmp_path / "run.yaml").write_text("fit-config: {rate: 1.0}  # é\n")
    objects = render(SECURE, f"--set-file=run={tmp_path / 'run.yaml'}")
    assert objects["ConfigMap", ""]["data"]["run.yaml"] == (tmp_path / "run.yaml").read_text()


def test_settings_reach_the_server_as_they_were_typed(tmp_path):
    text = "\ufeffseed: 9007199254740993\r\nevaluate_config: {mu: 1.0}\rround_key: step\r\n"
    (tmp_path / "run.yaml").write_bytes(text.encode())
    objects = render(SECURE, f"--set-file=run={tmp_path / 'run.yaml'}")
    assert objects["ConfigMap", ""]["data"]["run.yaml"] == text
    assert "must be text" in render(SECURE, "--set=run.fit_config.learning_rate=0.05")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_settings_that_helm_would_damage_are_refused(tmp_path, encoding):
    (tmp_path / "run.yaml").write_text("fit_config: {note: café}", encoding)
    assert "not UTF-8" in render(SECURE, f"--set-file=run={tmp_path / 'run.yaml'}")


def test_deleting_the_pod_loses_no_round_and_clients_carry_on(clusters, spaces, tmp_path):
    space, certs = spaces[0], tmp_path / "certs"
    run = RunFolder(space.add_volume() / "run")
    made = fedagg("certs", f"--out={certs}", "--hosts=10.90.0.1", "--tokens=a,b")
    space.kubectl(
        "create", "secret", "tls", "tls", f"--cert={certs}/server.pem", f"--key={certs}/server.key"
    )
    space.kubectl("create", "secret", "generic", "roster", f"--from-file={certs}/roster")
    values = SECURE | {
        "image": IMAGE,
        "resources": {"requests": {"cpu": "100m", "memory": "300Mi"}},
    }
    values |= {
        "service": {"type": "NodePort", "nodePort": 30080},
        "persistence": {"storageClassName": space.name},
    }
    values["run"] = "{rounds: 100000, seed: 12345678901}"

    def helm(verb, *words):
        where = [
            f"--kubeconfig={clusters.kubeconfig}",
            "--kube-context=east",
            f"--namespace={space.name}",
        ]
        clusters.run("helm", *where, verb, "agg", *words, text=json.dumps(values))

    def done():
        records = run.rounds() if (run.path / "rounds.jsonl").exists() else []
        return [record for record in records if record["status"] == "ok"]

    helm("install", CHART, "--values=-")
    with ExitStack() as stack:
        clients = []
        for shard, token in enumerate(made.stdout.split()[1::2]):
            flags = [
                "--server=10.90.0.1:30080",
                f"--ca={certs}/ca.pem",
                f"--shard={shard}/2",
                "--connect-timeout=5m",
            ]
            command = clusters.command(f"FEDAGG_TOKEN={token}", FEDAGG, "client", *flags)
            clients.append(stack.enter_context(running(*command)))
        eventually(lambda: len(done()) >= 2)
        (first,) = space.get("pods")
        space.kubectl("delete", "pod", first["metadata"]["name"])
        committed = done()
        eventually(lambda: len(done()) >= len(committed) + 2)

        values["rounds"] = len(done()) + 20
        values["reader"] = True
        helm("upgrade", CHART, "--values=-")
        assert [client.wait(300) for client in clients] == [0, 0]
    eventually(lambda: [job["status"].get("succeeded") for job in space.get("jobs")] == [1])
    assert done()[: len(committed)] == committed
    assert [record["round"] for record in done()] == list(range(1, len(done()) + 1))
    assert done()[-1]["metrics"]["accuracy"] > 0.8
    assert run.fleet()["seed"] == 12345678901

    space.kubectl("wait", "--for=condition=Ready", "pod/agg-reader")
    space.kubectl("cp", "agg-reader:run/model.safetensors", tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == (run.path / "model.safetensors").read_bytes()
    helm("uninstall")
    assert len(space.get("persistentvolumeclaims")) == 1
