"""Where the store's keys come from, and what happens when they expire."""

import base64
import hashlib
import json
import os
import re
import threading
import time
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from harness import wait_for
from services import KEYS, Gateway, Store, error

USER, SECRET = KEYS.values()
CONTROLLED = ["--wait-for-commands", "--min-clients=1"]


def encoded(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


class OpenId(ExitStack):
    """A minimal OpenID provider. It has only what MinIO needs to check a token."""

    def __init__(self):
        super().__init__()
        self._key = rsa.generate_private_key(65537, 2048)
        modulus = self._key.public_key().public_numbers().n.to_bytes(256, "big")
        key = {"kty": "RSA", "alg": "RS256", "kid": "1", "e": "AQAB", "n": encoded(modulus)}
        document = {"keys": [key]}

        class Request(BaseHTTPRequestHandler):
            def do_GET(self):
                self.send_response(200)
                self.end_headers()
                self.wfile.write(json.dumps(document).encode())

            def log_message(self, *_):
                pass

        server = self.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Request))
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        self.callback(server.shutdown)
        self.url = f"http://127.0.0.1:{server.server_port}/"
        document |= {"issuer": self.url, "jwks_uri": self.url}

    def write_token(self, path, seconds):
        """Writes a token and returns its expiry time. MinIO's keys for it expire then too."""
        claims = {"iss": self.url, "sub": "a", "aud": "fedagg", "exp": int(time.time()) + seconds}
        parts = [{"alg": "RS256", "kid": "1"}, claims]
        text = ".".join(encoded(json.dumps(part).encode()) for part in parts)
        signature = self._key.sign(text.encode(), padding.PKCS1v15(), hashes.SHA256())
        replace(path, f"{text}.{encoded(signature)}\n")
        return claims["exp"]


def replace(path, text):
    path.with_suffix(".new").write_text(text)
    path.with_suffix(".new").replace(path)


@pytest.fixture(scope="module")
def federated_store(tmp_path_factory):
    with OpenId() as provider:
        settings = {"CONFIG_URL": provider.url, "CLIENT_ID": "fedagg", "ROLE_POLICY": "readwrite"}
        variables = {f"MINIO_IDENTITY_OPENID_{name}": value for name, value in settings.items()}
        with Store(tmp_path_factory.mktemp("federated") / "store", **variables) as store:
            store.provider = provider
            yield store.start()


@pytest.fixture
def web(brokered, federated_store, tmp_path):
    brokered.store, brokered.token = federated_store, tmp_path / "token"
    brokered.variables = os.environ | {
        "AWS_WEB_IDENTITY_TOKEN_FILE": str(brokered.token),
        "AWS_ROLE_ARN": "arn:minio:iam:::role/" + encoded(hashlib.sha1(b"fedagg").digest()),
        "AWS_ENDPOINT_URL_STS": federated_store.url.removesuffix("models"),
    }
    return brokered


def test_a_web_identitys_keys_are_replaced_before_they_expire(web):
    expiry = web.store.provider.write_token(web.token, 15)
    statuses = []

    def note(_request, forward):
        answer = forward()
        statuses.append(answer[0])
        return answer

    gateway = web.enter_context(Gateway(web.store, note))
    server = web.serve("--wait-for-commands", f"--s3={gateway.url}", env=web.variables)
    own_address = web.enter_context(Gateway(web.store, note))
    signing = web.swarm(server, prefix="z", s3=own_address.url, env=web.variables)
    swarms = [web.swarm(server), signing]
    web.store.provider.write_token(web.token, 3600)
    server.ctl("train", "--rounds=1")
    wait_for(lambda: time.time() > expiry + 1)
    server.ctl("train", "--rounds=1")
    server.ctl("stop")
    assert [process.wait() for process in (server, *swarms)] == [0, 0, 0]
    assert [record["accepted"] for record in server.rounds()] == [["n0", "z0"]] * 2
    assert max(statuses) < 300
    assert own_address.count("PUT", "/update-") >= 2


def test_a_web_identity_that_expires_stops_the_run_which_then_resumes(web):
    web.store.provider.write_token(web.token, 15)
    server = web.serve(*CONTROLLED, env=web.variables)
    swarm = web.swarm(server)
    server.ctl("train", "--rounds=1")
    assert server.wait() == 1
    assert "keys have expired: the web identity in" in server.log()
    assert web.token.read_text().strip() not in server.log()
    web.store.provider.write_token(web.token, 3600)
    again = web.serve("--rounds=2", "--min-clients=1", out=server.path, env=web.variables)
    assert swarm.results()["n0"][0] == 2
    assert again.wait() == 0


def profile_variables(folder, credentials="", config="", **more):
    (folder / ".aws").mkdir(exist_ok=True)
    replace(folder / ".aws/credentials", credentials)
    replace(folder / ".aws/config", config)
    others = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    return others | {"HOME": str(folder)} | more


def section(name, user=USER):
    return f"[{name}]\naws_access_key_id = {user}\naws_secret_access_key = {SECRET}\n"


PRINTED = json.dumps({"Version": 1, "AccessKeyId": USER, "SecretAccessKey": SECRET})
PLACES = {
    "default": {"credentials": section("other", "wrong") + section("default")},
    "named": {"credentials": section("default", "wrong") + section("lab"), "AWS_PROFILE": "lab"},
    "config": {"config": section("profile lab"), "AWS_PROFILE": "lab"},
    "process": {"config": f"[default]\ncredential_process = echo '{PRINTED}'\n"},
    "environment": {"credentials": section("lab", "wrong"), "AWS_PROFILE": "lab", **KEYS},
}


@pytest.mark.parametrize("place", PLACES)
def test_keys_come_from_a_profile(brokered, tmp_path, place):
    variables = profile_variables(tmp_path, **PLACES[place])
    server = brokered.serve("--rounds=1", "--min-clients=1", env=variables)
    assert brokered.swarm(server).wait() == server.wait() == 0


@pytest.mark.parametrize(
    "place",
    [
        {"credentials": section("default", "wrong")},
        {"credentials": section("work", "wrong"), "AWS_PROFILE": "work"},
        {"config": "[profile work]\nsso_session = a\n", "AWS_PROFILE": "work"},
        {"AWS_WEB_IDENTITY_TOKEN_FILE": "absent"},
    ],
)
def test_a_client_that_can_use_the_servers_links_leaves_its_sites_keys_alone(
    brokered, store, tmp_path, place
):
    server = brokered.serve("--rounds=1", "--min-clients=1")
    variables = profile_variables(tmp_path, **place)
    assert brokered.swarm(server, s3=store.url, env=variables).wait() == server.wait() == 0


@pytest.mark.parametrize(
    ("place", "status", "cause"),
    [
        ({}, 2, "or a profile with keys"),
        ({"AWS_PROFILE": "lab"}, 2, "neither the config nor the credentials file has"),
        ({"config": section("default") + "role_arn = a\n"}, 2, "has role_arn"),
        ({"config": section("default") + "services = a\n"}, 2, "has services"),
        ({"credentials": f"[default]\n{SECRET}\n"}, 2, "line 2 is not NAME = VALUE"),
        ({"AWS_WEB_IDENTITY_TOKEN_FILE": "token"}, 2, "needs $AWS_ROLE_ARN"),
        ({"config": "[default]\ncredential_process = exit 3\n"}, 1, "exited with status 3"),
        ({"config": f"[default]\ncredential_process = echo {SECRET}\n"}, 1, "prints no JSON"),
    ],
)
def test_keys_that_cannot_be_had_are_named(brokered, tmp_path, place, status, cause):
    server = brokered.serve(env=profile_variables(tmp_path, **place))
    assert server.wait() == status
    assert cause in server.log()
    assert SECRET not in server.log()


def test_a_credential_process_that_hangs_does_not_hold_up_the_start(brokered, tmp_path):
    config = f"[default]\ncredential_process = touch {tmp_path}/begun; sleep 1000\n"
    server = brokered.serve(env=profile_variables(tmp_path, config=config))
    wait_for(lambda: server.process.poll() is not None or (tmp_path / "begun").exists())
    server.process.terminate()
    assert server.wait() == 1
    assert "from the credential_process" in server.log()


class Expiring(Gateway):
    """Accepts any access key, but refuses the keys in `expired` as Amazon does."""

    def __init__(self, store):
        self.expired = set()
        super().__init__(store, self._intercept)

    def _intercept(self, request, forward):
        if re.search(r"X-Amz-Credential=(\w+)", request.path)[1] in self.expired:
            return error(400, "ExpiredToken")
        request.path = re.sub(r"&?X-Amz-[^&]*", "", request.path)
        return forward()


@pytest.fixture
def expiring(brokered, store):
    """A gateway to a bucket that needs no signature, so that tests can make up keys."""
    bucket = brokered.run_id
    allowed = [f"arn:aws:s3:::{bucket}", f"arn:aws:s3:::{bucket}/*"]
    rule = {"Effect": "Allow", "Principal": "*", "Action": "s3:*", "Resource": allowed}
    store.send("PUT", f"/{bucket}")
    policy = {"Version": "2012-10-17", "Statement": [rule]}
    store.send("PUT", f"/{bucket}", json.dumps(policy).encode(), policy="")
    gateway = brokered.enter_context(Expiring(store))
    gateway.flag = f"--s3={gateway.url.replace('models', bucket)}"
    return gateway


def test_keys_are_fetched_again_when_the_store_says_that_they_expired(brokered, expiring, tmp_path):
    printed = tmp_path / "printed"
    replace(printed, PRINTED.replace(USER, "first"))
    variables = profile_variables(tmp_path, config=f"[default]\ncredential_process = cat {printed}")
    server = brokered.serve(*CONTROLLED, expiring.flag, env=variables)
    swarm = brokered.swarm(server)
    server.ctl("train", "--rounds=1")
    replace(printed, PRINTED.replace(USER, "second"))
    expiring.expired.add("first")
    server.ctl("train", "--rounds=1")
    server.ctl("stop")
    assert swarm.results()["n0"][0] == 2
    assert server.wait() == 0


def test_keys_that_a_profile_gains_are_taken_up(brokered, expiring, tmp_path):
    variables = profile_variables(tmp_path, section("default", "first"))
    server = brokered.serve(*CONTROLLED, expiring.flag, env=variables)
    swarm = brokered.swarm(server)
    profile_variables(tmp_path, section("default", "second"))
    expiring.expired.add("first")
    server.ctl("train", "--rounds=1")
    server.ctl("stop")
    assert swarm.wait() == server.wait() == 0


def test_keys_that_the_store_does_not_know_at_first_stop_nothing(brokered, store):
    refusals = [error(403, "InvalidAccessKeyId")] * 2

    def intercept(request, forward):
        is_model = request.command == "PUT" and "/model-" in request.path
        return refusals.pop() if is_model and refusals else forward()

    gateway = brokered.enter_context(Gateway(store, intercept))
    server = brokered.serve("--rounds=1", "--min-clients=1", f"--s3={gateway.url}")
    swarm = brokered.swarm(server)
    assert swarm.wait() == server.wait() == 0
    assert "InvalidAccessKeyId" in server.log()
    assert "InvalidAccessKeyId" not in swarm.log()


def test_keys_of_the_environment_that_expire_stop_the_run_which_then_resumes(brokered, expiring):
    server = brokered.serve("--rounds=1000000", "--min-clients=1", expiring.flag)
    swarm = brokered.swarm(server)
    wait_for((server.path / "rounds.jsonl").exists)
    expiring.expired.add(USER)
    assert server.wait() == 1
    assert "(ExpiredToken): the environment has no others" in server.log()
    assert "to resume" in server.log()
    last = max(record["round"] for record in server.rounds()) + 1
    variables = os.environ | KEYS | {"AWS_ACCESS_KEY_ID": "new"}
    flags = [f"--rounds={last}", "--min-clients=1", expiring.flag]
    again = brokered.serve(*flags, out=server.path, env=variables)
    assert swarm.wait() == again.wait() == 0
    assert again.rounds()[-1]["round"] == last
