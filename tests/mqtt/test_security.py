"""Checks the security claims in docs/mqtt.md."""

import os
import secrets
import shutil

import pytest
from harness import fedagg, request, run_to_the_end, wait_for
from services import KEYS, Gateway, Listener, Store, shipped_acl

USERS = {user: secrets.token_hex() for user in ("fedagg-server", "n0", "a%2F0", "mallory", "x0")}
SERVER = KEYS | {"FEDAGG_MQTT_PASSWORD": USERS["fedagg-server"]}
PATTERN_ACL = """
pattern write fedagg/v1/+/up/%u
pattern read fedagg/v1/+/down/%u
pattern read fedagg/v1/+/all
user fedagg-server
topic read fedagg/v1/+/up/+
topic write fedagg/v1/+/down/+
topic write fedagg/v1/+/all
topic readwrite fedagg/v1/+/servers
"""


@pytest.fixture(scope="module")
def secure_store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("secure")
    for name in ("certs", "strangers"):
        assert fedagg("certs", f"--out={folder / name}").returncode == 0
    with Store(folder / "store", folder / "certs") as store:
        yield store.start()


@pytest.fixture
def secure(brokered, secure_store):
    """Uses TLS to both services, passwords and the ACL. The user x0 is not part of the run."""
    ca = secure_store.certs / "ca.pem"
    brokered.store = secure_store
    acl = shipped_acl(brokered.run_id, ["n0", "a%2F0", "mallory"])
    brokered.use_broker(certs=secure_store.certs, users=USERS, acl=acl)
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
    assert mallory.may_publish(f"{run}/up/mallory", {})
    for topic in ("up/n0", "down/n0", "down/mallory", "all", "up/mallory/n0"):
        assert not mallory.may_publish(f"{run}/{topic}", {})

    server = secure.serve("--rounds=2", *secure.flags, env=os.environ | SERVER)
    slash = secure.options | {"prefix": "a/", "mqtt_password": USERS["a%2F0"]}
    swarms = [
        secure.swarm(server, **options, size=5_000_000) for options in (secure.options, slash)
    ]
    assert [swarm.wait() for swarm in swarms] + [server.wait()] == [0, 0, 0]
    wait_for(lambda: mallory.heard)
    assert [topic for topic, _ in mallory.heard] == [f"{run}/all"]
    records = [path.read_text() for path in server.path.glob("*.json*")]
    assert_holds_no_secret("".join([server.log(), *(swarm.log() for swarm in swarms), *records]))


def test_the_final_model_is_only_for_those_who_took_part(secure):
    flags = ["--wait-for-commands", "--min-clients=1", "--shutdown-timeout=2s", *secure.flags]
    server = secure.serve(*flags, "--evaluate-every=0", env=os.environ | SERVER)
    member = secure.swarm(server, **secure.options)
    server.ctl("train", "--rounds=1")
    with secure.away(member):
        server.ctl("stop")
        assert server.wait() == 0
    assert member.results() == {"n0": (1, server.model()[0][0])}
    absent = secure.enter_context(Listener(secure.broker, "#", "mallory", USERS["mallory"]))
    # The broker sends its retained messages before it acknowledges a later message.
    assert absent.may_publish(f"fedagg/v1/{secure.run_id}/up/mallory", {})
    wait_for(lambda: absent.heard)
    finish = {"kind": "FINISH", "record_hash": server.record_hash()}
    assert [down["notice"] for _, down in absent.heard] == [{"task": finish}]


def test_a_user_of_the_broker_who_is_not_of_the_run_cannot_join_or_listen(secure):
    outsider = secure.enter_context(Listener(secure.broker, "#", "x0", USERS["x0"]))
    server = secure.serve("--rounds=1", "--min-clients=1", *secure.flags, env=os.environ | SERVER)
    joiner = secure.swarm(server, **secure.options | {"prefix": "x", "mqtt_password": USERS["x0"]})
    assert joiner.wait() == 1
    assert "does not let the user 'x0' publish" in joiner.log()
    assert secure.swarm(server, **secure.options).wait() == server.wait() == 0
    assert not outsider.may_publish(f"fedagg/v1/{secure.run_id}/up/x0", {})
    assert outsider.heard == []
    assert secure.store.objects(secure.run_id) == []


@pytest.mark.parametrize(
    ("acl", "has_roster", "cause"),
    [
        (None, False, "seems to have no ACL"),
        (None, True, "seems to have no ACL"),
        (PATTERN_ACL, False, "seems to let any of its users join"),
        (PATTERN_ACL, True, "taking clients"),
    ],
    ids=["none", "none-roster", "pattern", "pattern-roster"],
)
def test_a_broker_that_lets_all_its_users_in_is_refused(brokered, tmp_path, acl, has_roster, cause):
    brokered.use_broker(users=USERS, acl=acl)
    fedagg("certs", f"--out={tmp_path / 'certs'}", "--tokens=n0")
    flags = [f"--roster={tmp_path / 'certs/roster'}"] * has_roster
    server = brokered.serve(*flags, env=os.environ | SERVER)
    assert server.wait_for_log(f"{cause}|taking clients")[0] == cause
    if cause != "taking clients":
        assert server.wait() == 1
        trusting = brokered.serve(*flags, "--mqtt-trust-acl", env=os.environ | SERVER)
        trusting.wait_for_log("taking clients")


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "AWS_CA_BUNDLE"])
def test_a_ca_may_come_from_the_environment(secure, variable):
    ca = {variable: str(secure.options["ca"])}
    flags = secure.flags[:1] if variable == "AWS_CA_BUNDLE" else []
    server = secure.serve("--rounds=1", "--min-clients=1", *flags, env=os.environ | SERVER | ca)
    options = secure.options | {"s3_ca": ""} | ({} if flags else {"ca": ""})
    assert secure.swarm(server, **options, env=os.environ | ca).wait() == server.wait() == 0


@pytest.mark.parametrize("flag", ["--mqtt-ca", "--s3-ca"])
def test_a_ca_that_is_given_is_the_only_one_trusted(secure, tmp_path, flag):
    ca = secure.options["ca"]
    shutil.copy(ca, tmp_path)
    run_to_the_end("openssl", "rehash", tmp_path)
    trust = {"SSL_CERT_FILE": str(ca), "SSL_CERT_DIR": str(tmp_path), "AWS_CA_BUNDLE": str(ca)}
    server = secure.serve(f"{flag}={secure.wrong_ca}", env=os.environ | SERVER | trust)
    assert server.wait() == 1
    assert ("the broker" if flag == "--s3-ca" else "the store") not in server.log()
    assert "certificate" in server.log()


def test_each_fault_of_a_client_is_named_without_a_secret(secure):
    server = secure.serve("--min-clients=1", *secure.flags, env=os.environ | SERVER)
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
        server = secure.serve(*secure.flags, *flags, env=os.environ | SERVER | variables)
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
    assert notice == {"task": {"kind": "FINISH", "record_hash": server.record_hash()}}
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


class RawClient:
    """A client that writes raw messages. It stops at the Grant for its initial parameters."""

    def __init__(self, brokered):
        self.wire, self.sequence = brokered.listen(), 0
        self.topic = f"fedagg/v1/{brokered.run_id}/up/hand"
        knock = {"hello": {"session": "A" * 22 + "=="}}
        self.wire.publish(self.topic, {"stream": 1, "knock": knock})
        self.wire.publish(
            self.topic, {"stream": 1, "knock": knock | {"ticket": self.await_("ticket")}}
        )
        for kind, answer in (
            ("PROPERTIES", {}),
            ("PARAMETERS", {"tensors": [{"dtype": "F32", "shape": [2]}]}),
        ):
            ((_, task),) = wait_for(lambda kind=kind: self.wire.tasks(kind))
            self.send(message={"answer": {"task": task["id"], **answer}})
        self.grant = self.await_("grant")

    def send(self, **body):
        self.sequence += 1
        self.wire.publish(self.topic, {"stream": 1, "sequence": self.sequence, **body})

    def await_(self, key):
        return wait_for(lambda: [down[key] for _, down in self.wire.heard if key in down])[0]


def test_a_link_is_for_one_key_and_size_and_the_server_follows_none(brokered, store):
    decoy = brokered.enter_context(Gateway(store))
    brokered.serve("--min-clients=1").wait_for_log("through the broker")
    client = RawClient(brokered)
    url, size = client.grant["link"]["url"], int(client.grant["end"])
    assert request(url, "PUT", b"x" * (size + 1))[0] == 403
    assert request(url.replace("update-", "model-"), "PUT", b"x" * size)[0] == 403
    assert request(url)[0] != 200
    assert request(url, "PUT", b"x" * size)[0] == 200
    link = {"url": decoy.url + "/elsewhere", "key": "elsewhere"}
    client.send(stored={"task": client.grant["task"], "etag": "1", "link": link, **link})
    assert "header" in client.await_("hangup")["reason"]
    assert decoy.requests == []
