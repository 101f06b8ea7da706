"""Tests the claims of docs/security.md about who may read and give commands over HTTP."""

import json
import os
import socket
import subprocess
from contextlib import ExitStack, suppress

from harness import DEADLINE, FEDAGG, STEERED, Constant, fedagg, floats, request, wait_for

TOKEN = "0123456789abcdef0123"


class Evaluating(Constant):
    def evaluate(self, parameters, config):
        return 0.8671875, 1, {"secret-metric": 1.0}


def control_file(server):
    assert server.address
    return json.loads((server.path / "control.json").read_text())


def test_only_the_admin_may_command_and_no_web_page(federation):
    server = federation.serve(*STEERED)
    stop, bearer = server.url + "api/control/stop", "Bearer " + control_file(server)["token"]
    assert (server.path / "control.json").stat().st_mode & 0o777 == 0o600
    assert request(stop, "POST")[0] == 401
    assert request(stop, "POST", Authorization=bearer[:-1])[0] == 401
    assert request(stop, "POST", Authorization="Bearer ")[0] == 401
    assert request(stop, "GET", Authorization=bearer)[0] == 405
    assert request(stop, "POST", Authorization=bearer, Origin=server.url[:-1])[0] == 403
    assert request(stop, "OPTIONS", Origin="null")[0] == 403
    assert request(stop + "?rounds=1", "POST", Authorization=bearer)[0] == 400
    assert server.state()["phase"] == "idle"
    assert request(stop, "POST", Authorization=bearer)[0] == 200
    assert server.wait() == 0
    assert bearer[7:] not in server.log()


def test_a_clients_token_is_no_admins(federation, tmp_path):
    token = fedagg("certs", "--out", tmp_path / "certs", "--tokens=a").stdout.split()[1]
    flags = [*STEERED, f"--certs={tmp_path / 'certs'}"]
    server = federation.serve(*flags)
    run = fedagg("ctl", "stop", server.url, env=os.environ | {"FEDAGG_ADMIN_TOKEN": token})
    assert (run.returncode, "not the admin token" in run.stderr) == (1, True)
    server.ctl("stop")
    (tmp_path / "token").write_text(token)
    shared = federation.serve(*flags, f"--admin-token-file={tmp_path / 'token'}")
    assert (shared.wait(), "a client's token" in shared.log()) == (2, True)


def test_a_lasting_token_works_by_url_and_is_kept_nowhere(federation, tmp_path):
    (file := tmp_path / "token").write_bytes(f"\ufeff{TOKEN}\r\n".encode())
    server = federation.serve(*STEERED, f"--admin-token-file={file}")
    assert server.address
    assert not any(TOKEN in path.read_text() for path in server.path.glob("*.json"))
    far = fedagg("ctl", "stop", server.url.replace("127.0.0.1", "0.0.0.0"), f"--token-file={file}")
    assert (far.returncode, "in the clear" in far.stderr) == (2, True)
    assert fedagg("ctl", "stop", server.url, f"--token-file={file}").returncode == 0
    assert server.wait() == 0
    assert TOKEN not in server.log()
    file.write_text("short")
    assert federation.serve(*STEERED, f"--admin-token-file={file}").wait() == 2


def test_a_web_pages_own_name_reads_nothing(federation):
    status = federation.serve(*STEERED).url + "api/status"
    hosts = {"localhost:9": 200, "127.0.0.1": 200, "[::1]:9": 200, "127.0.0.1.example.org": 403}
    assert {host: request(status, Host=host)[0] for host in hosts} == hosts


def test_without_http_even_reading_needs_the_token(federation):
    server = federation.serve()
    url = control_file(server)["url"]
    assert url.startswith("http://127.0.0.1:")
    assert {request(f"{url}/{path}")[0] for path in ("", "metrics", "api/status")} == {401}
    assert json.loads(fedagg("status", server.path, "--json").stdout)["live"]


def test_the_metrics_address_shows_nothing_of_any_client_even_to_loopback(federation):
    server = federation.serve(*STEERED, "--metrics=127.0.0.1:0", "--min-clients=1")
    public = server.wait_for_log(r"metrics are at (\S+/)metrics")[1]
    federation.flower(server, Evaluating("secret-name", [floats(1)], gpu="secret-gpu"))
    server.ctl("train", "--rounds=1")
    assert server.metrics()["evaluation_loss"] == 0.8671875

    status, metrics = request(public + "metrics", Host="agg-http.lab.svc:8081")
    assert (status, 'fedagg_rounds_total{status="ok"} 1' in metrics) == (200, True)
    assert [word for word in ("secret", "loss", "0.8671875") if word in metrics] == []
    assert [request(public + path)[0] for path in ("healthz", "readyz")] == [200, 200]
    for path in ("", "api/status", "api/attempts/0", "metrics/../api/status"):
        assert request(public + path)[0] == 401
        assert request(public + path, Authorization="Bearer " + TOKEN)[0] == 401
    assert request(public + "api/control/stop", "POST")[0] == 401

    admin = os.environ | {"FEDAGG_ADMIN_TOKEN": control_file(server)["token"]}
    assert "secret-name" in fedagg("status", public, env=admin).stdout
    assert fedagg("ctl", "stop", public, env=admin).returncode == 0
    assert server.wait() == 0


def test_idle_connections_keep_no_probe_out(federation):
    server = federation.serve(*STEERED)
    with ExitStack() as stack:
        for _ in range(200):
            idle = stack.enter_context(socket.create_connection(server.url[7:-1].split(":")))
            idle.sendall(b"GET /healthz HTTP/1.1\r\n")
            assert request(server.url + "healthz")[0] == 200


def test_oversized_requests_are_refused_at_once(federation):
    server = federation.serve(*STEERED)
    host, port = server.url[7:-1].split(":")
    endless_body = (
        b"POST /api/control/stop HTTP/1.1\r\nHost: x\r\nContent-Length: 999999999\r\n\r\n"
    )
    for text, status in (
        (b"GET / HTTP/1.1\r\nX: " + b"x" * 40_000, b" 4"),
        (endless_body, b" 401"),
    ):
        with (
            socket.create_connection((host, port), DEADLINE) as connection,
            suppress(ConnectionError),
        ):
            connection.sendall(text)
            assert status in connection.recv(20)
    assert request(server.url + "api/status?from=x")[0] == 400
    assert {request(server.url + path)[0] for path in ("api/attempts/0", "../control.json")} == {
        404
    }


def test_it_is_ready_until_the_run_ends_and_healthy_throughout(federation, start_from_zeros):
    server = federation.serve(
        "--http=127.0.0.1:0", "--rounds=1", "--min-clients=1", *start_from_zeros()
    )

    def probes():
        return [request(server.url + path)[0] for path in ("healthz", "readyz")]

    assert probes() == [200, 200]
    peer = federation.peer(server).introduce("a")
    peer.fit(floats(1))
    peer.expect("reconnect")
    assert probes() == [200, 503]


def test_it_is_healthy_and_takes_commands_while_its_log_blocks(tmp_path):
    reader, writer = socket.socketpair()
    command = [FEDAGG, "serve", "--listen=127.0.0.1:0", *STEERED, f"--out={tmp_path}"]
    with reader, writer, subprocess.Popen(command, stderr=writer) as server, ExitStack() as stack:
        stack.callback(server.kill)
        wait_for((tmp_path / "run.json").exists)
        control = json.loads((tmp_path / "control.json").read_text())
        with suppress(BlockingIOError):
            while True:
                writer.send(b"x", socket.MSG_DONTWAIT)
        assert request(control["url"] + "/healthz")[0] == 200
        assert fedagg("ctl", "stop", tmp_path).returncode == 0
        assert server.wait(DEADLINE) == 0


def test_a_port_that_is_taken_stops_the_server(federation):
    taken = federation.serve(*STEERED).url[7:-1]
    for flag in ("--http", "--metrics"):
        server = federation.serve(f"{flag}={taken}")
        assert (server.wait(), "already in use" in server.log()) == (1, True)
