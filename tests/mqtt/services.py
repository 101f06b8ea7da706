"""A real mosquitto and a real MinIO on loopback, and ways to watch and disturb their traffic."""

import hashlib
import hmac
import http.client
import json
import os
import secrets
import socket
import ssl
import subprocess
import threading
import time
from contextlib import ExitStack, closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, urlencode
from xml.etree import ElementTree

import paho.mqtt.client as paho
from harness import DEADLINE, ROOT, free_port, run_to_the_end, running, wait_for

KEYS = {"AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": secrets.token_hex()}


class Service(ExitStack):
    """A service in its own process. `close` kills it, and `start` restarts it on the same port."""

    def __init__(self, folder, certs):
        super().__init__()
        folder.mkdir()
        self.folder, self.certs, self.port = folder, certs, free_port()

    def start(self):
        log = self.enter_context((self.folder / "log").open("a"))
        process = self.enter_context(running(*self.command(), stdout=log, stderr=subprocess.STDOUT))
        wait_for(lambda: process.poll() is not None or self.is_up())
        assert process.poll() is None, (self.folder / "log").read_text()
        return self


def shipped_acl(run_id, clients):
    """Returns packaging/mosquitto.acl, edited for this run as the comment in that file says."""
    head, client, _ = (ROOT / "packaging/mosquitto.acl").read_text().split("user site-")
    stanzas = [f"user site-{client}".replace("site-a", name) for name in clients]
    return (head + "".join(stanzas)).replace("/demo/", f"/{run_id}/")


class Broker(Service):
    def __init__(self, folder, certs=None, users=None, acl=None, settings=()):
        """`users` maps each user name to its password."""
        super().__init__(folder, certs)
        self.url = f"mqtt{'s' * bool(certs)}://127.0.0.1:{self.port}"
        lines = ["user root", "set_tcp_nodelay true", f"allow_anonymous {str(not users).lower()}"]
        if users:
            (folder / "users").write_text("".join(f"{u}:{word}\n" for u, word in users.items()))
            run_to_the_end("mosquitto_passwd", "-U", folder / "users", stderr=subprocess.DEVNULL)
            lines.append(f"password_file {folder}/users")
        if acl:
            (folder / "acl").write_text(acl)
            lines.append(f"acl_file {folder}/acl")
        lines += [*settings, f"listener {self.port} 127.0.0.1"]
        if certs:
            lines += [f"certfile {certs}/server.pem", f"keyfile {certs}/server.key"]
        (folder / "settings").write_text("\n".join(lines) + "\n")

    def command(self):
        return ["mosquitto", "-c", self.folder / "settings"]

    def is_up(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class Store(Service):
    def __init__(self, folder, certs=None, **variables):
        super().__init__(folder, certs)
        self.variables = [f"{name}={value}" for name, value in variables.items()]
        self.url = f"http{'s' * bool(certs)}://127.0.0.1:{self.port}/models"
        (folder / "data/models").mkdir(parents=True)
        (folder / "certs").mkdir()
        if certs:
            (folder / "certs/public.crt").symlink_to(certs / "server.pem")
            (folder / "certs/private.key").symlink_to(certs / "server.key")

    def command(self):
        quiet = ["MINIO_UPDATE=off", "MINIO_BROWSER=off", "MINIO_CALLHOME_ENABLE=off"]
        user, password = KEYS.values()
        command = [
            "env",
            *quiet,
            *self.variables,
            f"MINIO_ROOT_USER={user}",
            f"MINIO_ROOT_PASSWORD={password}",
            "minio",
            "server",
        ]
        return [
            *command,
            f"--certs-dir={self.folder}/certs",
            f"--address=127.0.0.1:{self.port}",
            self.folder / "data",
        ]

    def connect(self):
        if not self.certs:
            return closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=DEADLINE))
        trust = ssl.create_default_context(cafile=self.certs / "ca.pem")
        return closing(
            http.client.HTTPSConnection("127.0.0.1", self.port, timeout=DEADLINE, context=trust)
        )

    def is_up(self):
        with suppress(OSError), self.connect() as connection:
            connection.request("GET", "/minio/health/cluster")
            return connection.getresponse().status == 200

    def send(self, method, path, body=b"", **query):
        """Sends a request as the root user, and returns the response body. It must succeed."""
        user, password = KEYS.values()
        now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        scope = f"{now[:8]}/us-east-1/s3/aws4_request"
        query |= {"X-Amz-Algorithm": "AWS4-HMAC-SHA256", "X-Amz-Credential": f"{user}/{scope}"}
        query |= {"X-Amz-Date": now, "X-Amz-Expires": 600, "X-Amz-SignedHeaders": "host"}
        text = urlencode(sorted(query.items()), quote_via=quote)
        request = f"{method}\n{path}\n{text}\nhost:127.0.0.1:{self.port}\n\nhost\nUNSIGNED-PAYLOAD"
        signed = f"AWS4-HMAC-SHA256\n{now}\n{scope}\n{hashlib.sha256(request.encode()).hexdigest()}"
        key = f"AWS4{password}".encode()
        for part in [*scope.split("/"), signed]:
            key = hmac.digest(key, part.encode(), "sha256")
        with self.connect() as connection:
            connection.request(method, f"{path}?{text}&X-Amz-Signature={key.hex()}", body)
            response = connection.getresponse()
            answer = response.read()
        assert response.status < 300, answer
        return answer

    def set_versioning(self, bucket, status):
        xml = f"<VersioningConfiguration><Status>{status}</Status></VersioningConfiguration>"
        self.send("PUT", f"/{bucket}", xml.encode(), versioning="")

    def versions(self, bucket):
        """Returns the last part of the key of each version and each delete marker."""
        listing = ElementTree.fromstring(self.send("GET", f"/{bucket}", versions=""))
        return [key.text.rsplit("/", 1)[-1] for key in listing.iterfind("*/{*}Key")]

    def objects(self, run_id):
        """Returns the names of the run's objects, which it reads from MinIO's data folder."""
        found = os.walk(self.folder / "data/models/fedagg-v1" / run_id)
        return sorted(os.path.basename(folder) for folder, _, files in found if "xl.meta" in files)


def error(status, code, more=""):
    """Makes an S3 error response for a Gateway to return."""
    return status, "none", f"<Error><Code>{code}</Code>{more}</Error>".encode()


class Gateway(ExitStack):
    """A proxy for a store that records each request. `intercept` may change the response."""

    def __init__(self, store, intercept=lambda request, forward: forward()):
        super().__init__()
        self.requests = requests = []

        class Request(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def serve(self):
                self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                self.claimed_length = None  # A Content-Length to send for a truncated response.
                self.extra = {}  # More headers for the response.
                requests.append((self.command, self.path))
                status, etag, body = intercept(self, self.forward)
                self.close_connection = self.claimed_length is not None
                self.send_response(status)
                self.send_header("ETag", etag)
                self.send_header("Content-Length", self.claimed_length or len(body))
                for name, value in self.extra.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

            def forward(self):
                with store.connect() as connection:
                    connection.request(self.command, self.path, self.body or None, self.headers)
                    response = connection.getresponse()
                    if marker := response.getheader("x-amz-delete-marker"):
                        self.extra["x-amz-delete-marker"] = marker
                    return response.status, response.getheader("ETag", "none"), response.read()

            do_GET = do_PUT = do_POST = do_DELETE = serve

            def log_message(self, *_):
                pass

        server = self.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Request))
        server.handle_error = lambda *_: None  # Clients may abandon a request.
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        self.callback(server.shutdown)
        self.url = f"http://127.0.0.1:{server.server_port}/models"

    def count(self, method, *parts):
        return sum(m == method and all(part in path for part in parts) for m, path in self.requests)


class Listener(ExitStack):
    """A plain MQTT client. It keeps what it receives in `heard`, as (topic, parsed JSON) pairs.

    `heard` can lag behind the run. Wait for the message that you need, or call `catch_up`.
    """

    def __init__(self, broker, topic, user=None, password=None, on_message=lambda *_: None):
        super().__init__()
        self.heard, subscribed = [], threading.Event()
        self._results = {}
        self._client = client = paho.Client(paho.CallbackAPIVersion.VERSION2, protocol=paho.MQTTv5)

        def hear(_client, _data, message):
            if message.payload:
                self.heard.append(
                    (message.topic, json.loads(message.payload, parse_constant=refuse))
                )
                on_message(self, *self.heard[-1])

        client.on_message, client.on_subscribe = hear, lambda *_: subscribed.set()
        client.on_connect = lambda *_: client.subscribe(topic, qos=1)
        client.on_publish = lambda _c, _d, number, reason, _p: self._results.update(
            {number: reason}
        )
        if user:
            client.username_pw_set(user, password)
        if broker.certs:
            client.tls_set(str(broker.certs / "ca.pem"))
        client.connect("127.0.0.1", broker.port)
        client.loop_start()
        self.callback(client.loop_stop)
        self.callback(client.disconnect)
        assert subscribed.wait(DEADLINE)

    def publish(self, topic, payload):
        text = payload if isinstance(payload, bytes) else json.dumps(payload)
        return self._client.publish(topic, text, qos=1).mid

    def may_publish(self, topic, payload):
        number = self.publish(topic, payload)
        wait_for(lambda: number in self._results)
        return not self._results[number].is_failure

    def catch_up(self):
        """Returns when `heard` has every message that the broker has taken so far."""
        # The broker delivers to a client in order, so this marker arrives after those messages.
        marker, arrived = f"marker/{secrets.token_hex()}", threading.Event()
        self._client.message_callback_add(marker, lambda *_: arrived.set())
        self._client.subscribe(marker, qos=1)
        self.publish(marker, b"")
        assert arrived.wait(DEADLINE)

    def tasks(self, kind):
        """Returns a (topic, task) pair for each task of this kind that was received."""
        tasks = (
            (topic, down.get("message", {}).get("task", {})) for topic, down in list(self.heard)
        )
        return [(topic, task) for topic, task in tasks if task.get("kind") == kind]


def refuse(constant):
    raise ValueError(f"{constant} is not JSON")
