"""The claims of docs/mqtt.md."""

import os
import secrets

import pytest
from harness import fedagg, request, wait_for
from services import KEYS, Broker, Gateway, Listener, Store

USERS = {user: secrets.token_hex() for user in ("fedagg-server", "n0", "a%2F0", "mallory")}
SERVER = os.environ | KEYS | {"FEDAGG_MQTT_PASSWORD": USERS["fedagg-server"]}


@pytest.fixture(scope="module")
def secure_store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("secure")
    for name in ("certs", "strangers"):
        assert fedagg("certs", f"--out={folder / name}").returncode == 0
    with Store(folder / "store", folder / "certs") as store:
        yield store.start()


@pytest.fixture
def secure(brokered, secure_store, tmp_path):
    """With TLS to both, passwords and the ACL."""
    ca = secure_store.certs / "ca.pem"
    brokered.store = secure_store
    brokered.broker = brokered.enter_context(
        Broker(tmp_path / "secure", secure_store.certs, USERS)
    ).start()
    brokered.flags = [f"--mqtt-ca={ca}", f"--s3-ca={ca}"]
    brokered.options = {"ca": ca, "s3_ca": ca, "mqtt_password": USERS["n0"]}
    brokered.wrong_ca = secure_store.certs.with_name("strangers") / "ca.pem"
    return brokered


def assert_holds_no_secret(text):
    for secret in [*USERS.values(), KEYS["AWS_SECRET_ACCESS_KEY"], "X-Amz-"]:
        assert secret not in text


def test_under_the_acl_no_client_speaks_or_listens_as_another(secure):
    run = f"fedagg/v1/{secure.run_id}"
    mallory = secure.enter_context(Listener(secure.broker, "#", "mallory", USERS["mallory"]))
    assert mallory.may_say(f"{run}/up/mallory", {})
    for topic in ("up/n0", "down/n0", "down/mallory", "all", "up/mallory/n0"):
        assert not mallory.may_say(f"{run}/{topic}", {})

    server = secure.serve("--rounds=2", *secure.flags, env=SERVER)
    slash = secure.options | {"prefix": "a/", "mqtt_password": USERS["a%2F0"]}
    swarms = [
        secure.swarm(server, **options, size=5_000_000) for options in (secure.options, slash)
    ]
    assert [swarm.wait() for swarm in swarms] + [server.wait()] == [0, 0, 0]
    wait_for(lambda: mallory.heard)
    assert [topic for topic, _ in mallory.heard] == [f"{run}/all"]
    records = [path.read_text() for path in server.path.glob("*.json*")]
    assert_holds_no_secret("".join([server.log(), *(swarm.log() for swarm in swarms), *records]))


def test_each_fault_of_a_client_is_named_without_a_secret(secure):
    server = secure.serve("--min-clients=1", *secure.flags, env=SERVER)
    as_mallory = secure.broker.url.replace("//", "//mallory@")
    faults = [
        ({"mqtt_password": "wrong"}, "does not let the user 'n0' connect"),
        (
            {"server": as_mallory, "mqtt_password": USERS["mallory"]},
            "does not let the user 'mallory' publish",
        ),
        ({"ca": secure.wrong_ca}, "is not trusted"),
        ({"ca": ""}, "is not trusted"),
        ({"server": secure.broker.url.replace("mqtts", "mqtt"), "ca": ""}, "uses TLS"),
        ({"s3_ca": secure.wrong_ca}, "certificate"),
        ({"s3": secure.store.url + "-other"}, "outside this client's store"),
    ]
    for change, cause in faults:
        swarm = secure.swarm(server, **secure.options | change)
        assert swarm.wait() == 1
        assert cause in swarm.log()
        assert_holds_no_secret(swarm.log() + server.log())


def test_each_fault_of_a_server_is_named_without_a_secret(secure):
    faults = [
        ([f"--mqtt-ca={secure.wrong_ca}"], {}, "is not trusted"),
        ([f"--s3-ca={secure.wrong_ca}"], {}, "certificate"),
        ([f"--s3={secure.store.url}-absent"], {}, "404 NoSuchBucket"),
        (
            [f"--mqtt={secure.broker.url.replace('//', '//n0@')}"],
            {"FEDAGG_MQTT_PASSWORD": USERS["n0"]},
            "does not let the user 'n0' publish",
        ),
        ([], {"AWS_SECRET_ACCESS_KEY": "wrong"}, "403 SignatureDoesNotMatch"),
        ([], {"FEDAGG_MQTT_PASSWORD": "wrong"}, "does not let the user 'fedagg-server' connect"),
    ]
    for flags, variables, cause in faults:
        server = secure.serve(*secure.flags, *flags, env=SERVER | variables)
        assert server.wait() == 1
        assert cause in server.log()
        assert_holds_no_secret(server.log())


def test_with_a_roster_a_token_is_needed_and_the_notice_has_no_model(brokered, tmp_path):
    wire = brokered.listen()
    token = fedagg("certs", f"--out={tmp_path / 'certs'}", "--tokens=n0").stdout.split()[1]
    server = brokered.serve(
        "--rounds=1", "--min-clients=1", f"--roster={tmp_path / 'certs/roster'}"
    )
    for options, cause in (({}, "needs a token"), ({"token": token, "prefix": "z"}, "not of 'z0'")):
        stranger = brokered.swarm(server, **options)
        assert stranger.wait() == 1
        assert cause in stranger.log()
    assert brokered.swarm(server, token=token).wait() == server.wait() == 0
    (notice,) = wait_for(lambda: [down["notice"] for _, down in wire.heard if "notice" in down])
    assert notice == {"task": {"kind": "FINISH"}}
    assert brokered.store.objects(brokered.run_id) == []


def test_a_client_with_keys_reaches_the_store_by_its_own_address(brokered, store):
    gateway = brokered.enter_context(Gateway(store))
    server = brokered.serve("--rounds=1", "--min-clients=1")
    variables = os.environ | KEYS | {"AWS_ENDPOINT_URL": gateway.url.removesuffix("/models")}
    assert (
        brokered.swarm(server, s3="s3://models", size=5_000_000, env=variables).wait()
        == server.wait()
        == 0
    )
    assert (gateway.count("PUT"), gateway.count("GET")) == (4, 2)


class Handmade:
    """A client that writes its own messages, up to the grant for its initial parameters."""

    def __init__(self, brokered):
        self.wire, self.sequence = brokered.listen(), 0
        self.topic = f"fedagg/v1/{brokered.run_id}/up/hand"
        knock = {"hello": {"session": "A" * 22 + "=="}}
        self.wire.say(self.topic, {"stream": 1, "knock": knock})
        self.wire.say(self.topic, {"stream": 1, "knock": knock | {"ticket": self.await_("ticket")}})
        for kind, answer in (
            ("PROPERTIES", {}),
            ("PARAMETERS", {"tensors": [{"dtype": "F32", "shape": [2]}]}),
        ):
            ((_, task),) = wait_for(lambda kind=kind: self.wire.tasks(kind))
            self.send(message={"answer": {"task": task["id"], **answer}})
        self.grant = self.await_("grant")

    def send(self, **body):
        self.sequence += 1
        self.wire.say(self.topic, {"stream": 1, "sequence": self.sequence, **body})

    def await_(self, key):
        return wait_for(lambda: [down[key] for _, down in self.wire.heard if key in down])[0]


def test_a_link_is_for_one_key_and_size_and_the_server_follows_none(brokered, store):
    decoy = brokered.enter_context(Gateway(store))
    brokered.serve("--min-clients=1").wait_for_log("through the broker")
    client = Handmade(brokered)
    url, size = client.grant["link"]["url"], int(client.grant["end"])
    assert request(url, "PUT", b"x" * (size + 1))[0] == 403
    assert request(url.replace("update-", "model-"), "PUT", b"x" * size)[0] == 403
    assert request(url)[0] != 200
    assert request(url, "PUT", b"x" * size)[0] == 200
    link = {"url": decoy.url + "/elsewhere", "key": "elsewhere"}
    client.send(stored={"task": client.grant["task"], "etag": "1", "link": link, **link})
    assert "header" in client.await_("hangup")["reason"]
    assert decoy.requests == []
