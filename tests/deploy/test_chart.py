import json
import os
import subprocess
from contextlib import ExitStack

import pytest
import yaml
from clusters import IMAGE, eventually
from harness import DEADLINE, FEDAGG, ROOT, RunFolder, fedagg, running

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


def job_of(objects):
    return next(o for o in objects.values() if o["kind"] == "Job")["spec"]


def server_of(objects):
    return pod_of(objects)["containers"][0]


def bytes_in(quantity):
    return int(quantity.removesuffix("Gi")) << 30


def pod_of(objects):
    return job_of(objects)["template"]["spec"]


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({}, "or insecure=true"),
        ({"tls": SECURE["tls"]}, "or insecure=true"),
        ({"insecure": True, "route": {"enabled": True}}, "needs tls.secretName"),
        (SECURE | {"brokerOnly": True, "route": {"enabled": True}}, "which brokerOnly closes"),
        (SECURE | {"serviceAccount": {"annotations": {"a": "b"}}}, "needs serviceAccount.create"),
        (SECURE | {"podAnnotations": {"version": 1.0}}, "version must be quoted"),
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


def test_the_service_monitor_names_the_job_that_the_alerts_want():
    objects = render(SECURE | {"serviceMonitor": {"enabled": True}})
    label = objects["ServiceMonitor", ""]["spec"]["jobLabel"]
    job = objects["Service", "-http"]["metadata"]["labels"][label]
    assert f'up{{job="{job}"' in (ROOT / "packaging/monitoring/alerts.yml").read_text()


@pytest.mark.parametrize("is_published", [False, True])
def test_the_cluster_reaches_the_status_only_if_it_is_published(is_published):
    objects = render(SECURE | ({"publishStatus": True} if is_published else {}))
    server = server_of(objects)
    flags = dict(word.split("=") for word in server["args"] if "=" in word)
    host, status_port = flags["--http"].split(":")
    ports = {port["name"]: str(port["containerPort"]) for port in server["ports"]}
    scraped = ports[objects["Service", "-http"]["spec"]["ports"][0]["targetPort"]]
    assert (host != "127.0.0.1", status_port in ports.values()) == (is_published, is_published)
    assert f"0.0.0.0:{scraped}" == flags["--http" if is_published else "--metrics"]
    for probe in ("startupProbe", "readinessProbe"):
        assert f"0.0.0.0:{ports[server[probe]['httpGet']['port']]}" == flags["--metrics"]
    assert server["livenessProbe"]["exec"]["command"][-2:] == ["--health", flags["--out"]]


def test_the_defaults_hold_50_updates_of_100_mb_under_median():
    objects, model = render(SECURE), 100e6
    server = server_of(objects)
    # The memory budget follows the limit. 2 GB is enough, because excess updates are spilled.
    assert bytes_in(server["resources"]["limits"]["memory"]) >= 2e9
    assert server["resources"]["requests"]["memory"] == server["resources"]["limits"]["memory"]
    spilled = 50 * model
    # Three checkpoints are kept, plus the best one and the one being written. With an optimizer,
    # each has the model and two moments.
    checkpoints = (3 + 1 + 1) * 3 * model
    published = 3 * model  # model.safetensors, best.safetensors, and a file that replaces either.
    usable = 0.9  # The file system's overhead takes the rest.
    claim = objects["PersistentVolumeClaim", ""]["spec"]["resources"]["requests"]["storage"]
    assert usable * bytes_in(claim) >= spilled + checkpoints + published
    assert "--out=/var/lib/fedagg/run" in server["args"]
    assert {"name": "state", "mountPath": "/var/lib/fedagg"} in server["volumeMounts"]
    assert pod_of(objects)["volumes"][0]["persistentVolumeClaim"] == {"claimName": "agg"}


def test_secrets_are_mounted_so_that_the_kubelet_renews_them():
    objects = render(SECURE)
    secrets = {volume["name"] for volume in pod_of(objects)["volumes"] if "secret" in volume}
    mounts = [mount for mount in server_of(objects)["volumeMounts"] if mount["name"] in secrets]
    assert [set(mount) for mount in mounts] == [{"name", "mountPath"}] * 2


def test_a_run_through_a_broker_gets_its_credentials_and_opens_no_grpc_port():
    role = {"eks.amazonaws.com/role-arn": "arn:aws:iam::1:role/agg"}
    values = {"brokerOnly": True, "serviceAccount": {"create": True, "annotations": role}}
    values["env"] = [{"name": "AWS_REGION", "value": "eu-west-1"}]
    values["envFrom"] = [{"secretRef": {"name": "broker"}}]
    values["extraVolumes"] = [{"name": "ca", "configMap": {"name": "ca"}}]
    values["extraVolumeMounts"] = [{"name": "ca", "mountPath": "/etc/ca"}]
    values["podLabels"] = {"use-identity": True, "app.kubernetes.io/name": "not-selected"}
    values["podAnnotations"] = {"sidecar.istio.io/nativeSidecar": "false"}
    objects = render(values)
    pod, server = pod_of(objects), server_of(objects)
    account = objects["ServiceAccount", ""]["metadata"]
    assert (account["name"], account["annotations"]) == (pod["serviceAccountName"], role)
    assert (server["env"][1:], server["envFrom"]) == (values["env"], values["envFrom"])
    assert pod["volumes"][-1:] == values["extraVolumes"]
    assert server["volumeMounts"][-1:] == values["extraVolumeMounts"]
    metadata = job_of(objects)["template"]["metadata"]
    selector = objects["Service", "-http"]["spec"]["selector"]
    assert metadata["labels"] == selector | {"use-identity": "true"}
    assert values["podAnnotations"].items() <= metadata["annotations"].items()
    assert "--listen=127.0.0.1:8080" in server["args"]
    assert ("--insecure" in server["args"], ("Service", "") in objects) == (False, False)


@pytest.mark.parametrize(
    ("values", "visible", "tolerates"),
    [
        ({}, ["void"], False),
        ({"gpus": 1}, [], True),
        ({"resources": {"limits": {"nvidia.com/mig-1g.5gb": 1}}}, [], True),
        ({"env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "0"}]}, ["0"], False),
    ],
)
def test_only_a_server_that_asks_for_a_gpu_sees_any(values, visible, tolerates):
    objects = render(SECURE | values)
    env = server_of(objects)["env"]
    assert [each["value"] for each in env if each["name"] == "NVIDIA_VISIBLE_DEVICES"] == visible
    toleration = {"key": "nvidia.com/gpu", "operator": "Exists"}
    assert pod_of(objects)["tolerations"] == [toleration] * tolerates


def test_only_the_shape_of_what_a_service_mesh_needs():
    objects = render(SECURE)
    annotations = job_of(objects)["template"]["metadata"]["annotations"]
    assert annotations["sidecar.istio.io/nativeSidecar"] == "true"
    assert annotations["config.beta.linkerd.io/proxy-enable-native-sidecar"] == "true"
    assert objects["Service", ""]["spec"]["ports"][0]["appProtocol"] == "tcp"
    in_place = render(SECURE | {"restartPolicy": "OnFailure"})
    assert pod_of(in_place)["restartPolicy"] == "OnFailure"
    assert "podFailurePolicy" not in job_of(in_place)


def test_an_upgrade_may_reuse_values_that_lack_the_newer_keys():
    newer = "brokerOnly publishStatus env envFrom extraVolumes extraVolumeMounts serviceAccount"
    newer += " podAnnotations podLabels restartPolicy"
    assert render(SECURE | dict.fromkeys(newer.split())) == render(SECURE)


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


def assert_only_the_operator_sees_the_status(clusters, space, pod):
    def status(address):
        command = clusters.command(FEDAGG, "status", "--json", f"http://{address}")
        return subprocess.run(command, capture_output=True, text=True, timeout=DEADLINE)

    (service,) = space.get("services", "--selector=app.kubernetes.io/component=server")
    ip = pod["status"]["podIP"]
    for address in (f"{service['spec']['clusterIP']}:8081", f"{ip}:9090"):
        clusters.run(FEDAGG, "status", "--health", f"http://{address}")
        assert "has only /metrics" in status(address).stderr
    assert status(f"{ip}:8081").returncode == 1
    (job,) = space.get("jobs")
    where = [f"--kubeconfig={clusters.kubeconfig}", "--context=east", f"--namespace={space.name}"]
    forward = ["kubectl", *where, "port-forward", f"job/{job['metadata']['name']}", "8081"]
    with running(*clusters.command(*forward)):
        seen = eventually(lambda: status("127.0.0.1:8081").stdout)
    assert set(json.loads(seen)["clients"]) == {"a", "b"}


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
        assert_only_the_operator_sees_the_status(clusters, space, first)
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
