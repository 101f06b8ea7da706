"""A test for each claim of docs/security.md."""

import datetime
import os
import queue
import resource
import select
import socket
import ssl
from contextlib import ExitStack

import grpc
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from harness import DEADLINE, Constant, CuttingProxy, exit_codes, fedagg, floats, wait_for

FLOWER_JOIN = "/flwr.proto.FlowerService/Join"
NATIVE_JOIN = "/fedagg.v1.Federation/Join"


class Certs:
    def __init__(self, path):
        self.path, self.ca = path, path / "ca.pem"
        self.flag = f"--certs={path}"
        self.tokens = self.run("--clients=n0,n3", "--tokens=n1,flower")

    def run(self, *flags):
        run = fedagg("certs", "--out", self.path, *flags)
        assert run.returncode == 0, run.stderr
        return dict(map(str.split, run.stdout.splitlines()))

    def of(self, name):
        stem = self.path / "clients" / name
        return {"ca": self.ca, "certificate": f"{stem}.pem", "key": f"{stem}.key"}

    def expire(self, stem):
        old = x509.load_pem_x509_certificate((self.path / f"{stem}.pem").read_bytes())
        start = datetime.datetime(2020, 1, 1)
        builder = x509.CertificateBuilder(
            old.issuer, old.subject, old.public_key(), 1, start, start.replace(day=2)
        )
        key = serialization.load_pem_private_key((self.path / "ca.key").read_bytes(), None)
        pem = builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
        (self.path / f"{stem}.pem").write_bytes(pem)


@pytest.fixture
def certs(tmp_path):
    return Certs(tmp_path / "certs")


def flower_client(name, token):
    return Constant(name, [floats(1, 1, 1, 1)], fedagg_token=token)


def dial(server):
    host, port = server.address.split(":")
    return socket.create_connection((host, int(port)), DEADLINE)


def test_certificates_and_tokens_share_a_round_and_no_token_is_kept(federation, certs, tmp_path):
    server = federation.serve(certs.flag, "--rounds=1", "--min-clients=3")
    certified = federation.swarm(server, **certs.of("n0"))
    tokened = federation.swarm(server, first=1, ca=certs.ca, token=certs.tokens["n1"])
    flower = federation.flower(server, flower_client("flower", certs.tokens["flower"]), certs.ca)
    assert certified.wait() == tokened.wait() == server.wait() == 0
    assert exit_codes([flower]) == [0]
    assert server.rounds()[0]["accepted"] == ["flower", "n0", "n1"]
    everything = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert not any(token.encode() in everything for token in certs.tokens.values())
    assert {key.stat().st_mode & 0o777 for key in certs.path.rglob("*.key")} == {0o600}


def test_a_name_is_bound_to_its_credential(federation, certs):
    server = federation.serve(certs.flag)
    for credential in (certs.of("n0"), {"ca": certs.ca, "token": certs.tokens["n1"]}):
        impostor = federation.swarm(server, first=3, **credential)
        assert impostor.wait() == 1
        assert "not of 'n3'" in impostor.log()
    flower = federation.flower(server, flower_client("n3", certs.tokens["flower"]), certs.ca)
    assert exit_codes([flower]) == [1]
    assert "that of 'flower', not of 'n3'" in server.log()
    assert "joined" not in server.log()


def test_nobody_gets_the_model_or_a_place_before_authenticating(
    federation, certs, start_from_zeros
):
    server = federation.serve(
        f"--roster={certs.path / 'roster'}", "--min-clients=1", *start_from_zeros()
    )
    for properties in ({}, {"fedagg_token": "a guess"}):
        peer = federation.peer(server).introduce("flower", **properties)
        with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
            peer.expect("fit")
    for credential in ({}, {"token": "guess"}):
        assert federation.swarm(server, **credential).wait() == 1
    federation.peer(server).expect("get_properties")  # This peer stays, and never answers.
    assert "1 of 1" not in server.log()
    assert "guess" not in server.log()
    assert server.output() == ""
    federation.peer(server).introduce("flower", fedagg_token=certs.tokens["flower"]).expect("fit")


def test_revoking_needs_no_restart(federation, certs):
    server = federation.serve(certs.flag, "--min-clients=9")
    native = federation.swarm(server, **certs.of("n0"))
    flower = federation.flower(server, flower_client("flower", certs.tokens["flower"]), certs.ca)
    spared = federation.swarm(server, first=3, **certs.of("n3"))
    server.wait_for_log(r"(?s)( joined.*){3}")
    late = certs.run("--revoke=n0,flower", "--tokens=n5")["n5"]
    assert native.wait() == 1
    assert "revoked" in native.log()
    assert exit_codes([flower]) == [1]
    assert federation.swarm(server, **certs.of("n0")).wait() == 1
    federation.swarm(server, first=5, ca=certs.ca, token=late)
    server.wait_for_log("n5 joined")
    assert spared.process.poll() is None


def test_without_a_roster_the_common_name_counts(federation, certs):
    files = [f"--tls-cert={certs.path}/server.pem", f"--tls-key={certs.path}/server.key"]
    server = federation.serve(*files, f"--client-ca={certs.ca}")
    assert federation.swarm(server, ca=certs.ca).wait() == 1
    assert federation.swarm(server, **certs.of("n3")).wait() == 1
    federation.swarm(server, **certs.of("n0"))
    server.wait_for_log("n0 joined")


def test_each_fault_of_tls_is_named(federation, certs, tmp_path, monkeypatch):
    monkeypatch.delenv("GRPC_VERBOSITY", raising=False)  # Importing Flower sets it.
    others = Certs(tmp_path / "others")
    certs.expire("clients/n3")
    secure, plain = federation.serve(certs.flag), federation.serve()
    for server, options, cause in [
        (secure, {}, "uses TLS: this client needs its CA certificate"),
        (plain, {"ca": certs.ca}, "does not use TLS, but this client does"),
        (secure, {"ca": others.ca}, "is not trusted"),
        (secure, {**others.of("n0"), "ca": certs.ca}, "does not trust the CA of this client"),
        (secure, certs.of("n3"), "the certificate expired on 2020-01-02"),
        (secure, {**certs.of("n0"), "key": certs.of("n3")["key"]}, "does not match"),
        (secure, certs.of("../server"), "is not for a client"),
    ]:
        swarm = federation.swarm(server, **options)
        assert swarm.wait() == 1
        assert cause in swarm.log()
    assert "it does not use TLS, but this server does" in secure.log()
    assert "it uses TLS, but this server does not" in plain.log()
    assert "ssl_transport_security" not in secure.log()
    certs.expire("server")
    assert "expired on" in fedagg("serve", certs.flag, "--listen=127.0.0.1:0", cwd=tmp_path).stderr


def test_a_cut_handshake_is_not_blamed_on_a_good_certificate(federation, certs):
    server = federation.serve(certs.flag, "--min-clients=1")
    diagnosis, whole = [float("inf")] * 2, float("inf")
    cutter = CuttingProxy(server.address, 1, *diagnosis, whole)
    swarm = federation.swarm(server, server=cutter.address, **certs.of("n0"))
    assert server.wait() == swarm.wait() == 0
    cutter.wait_for_cut()


def test_clients_outlast_a_restart_without_the_certificates(federation, certs):
    first = federation.serve(certs.flag)
    swarm = federation.swarm(first, **certs.of("n0"))
    first.wait_for_log("n0 joined")
    first.kill()
    mistaken = federation.restart(first)
    wait_for(lambda: "does not use TLS" in swarm.log())
    mistaken.kill()
    assert federation.restart(first, certs.flag, "--min-clients=1").wait() == swarm.wait() == 0


def test_the_network_takes_both_tls_and_authentication_or_the_flag(certs, tmp_path):
    def error_with(*flags):  # The absent file stops the server before it listens.
        run = fedagg("serve", "--listen=0.0.0.0:0", "--initial-model=absent", *flags, cwd=tmp_path)
        assert run.returncode == 2
        return run.stderr.splitlines()[-1]

    assert "there is no TLS or authentication" in error_with()
    assert "there is no TLS:" in error_with(f"--roster={certs.path}/roster")
    assert "there is no authentication" in error_with(
        f"--tls-cert={certs.path}/server.pem", f"--tls-key={certs.path}/server.key"
    )
    assert "cannot open absent" in error_with("--insecure")
    assert "cannot open absent" in error_with(certs.flag)


def test_a_token_does_not_leave_the_machine_in_the_clear(tmp_path):
    (tmp_path / "token").write_text("secret\n")
    flags = ["client", "--server=server.invalid:1", "--token-file=token", "--data=absent"]
    assert "could read the token" in fedagg(*flags, cwd=tmp_path).stderr
    assert "could read the token" not in fedagg(*flags, "--insecure", cwd=tmp_path).stderr


@pytest.mark.parametrize("method", [FLOWER_JOIN, NATIVE_JOIN, "/grpc.health.v1.Health/Check"])
@pytest.mark.heavy
def test_a_stranger_cannot_make_the_server_hold_a_large_message(federation, certs, method):
    server = federation.serve(f"--roster={certs.path / 'roster'}")
    server.wait_for_log("waiting for clients")
    before = server.status("VmHWM")
    with grpc.insecure_channel(server.address) as channel, pytest.raises(grpc.RpcError):
        list(channel.stream_stream(method)(iter([bytes(500 << 20)]), timeout=DEADLINE))
    assert server.status("VmHWM") - before < 64 << 10


def test_a_stranger_has_few_streams(federation, certs):
    server = federation.serve(f"--roster={certs.path / 'roster'}")
    silence = queue.Queue()
    with grpc.insecure_channel(server.address) as channel:
        join = channel.stream_stream(FLOWER_JOIN)
        streams = [join(iter(silence.get, None), timeout=DEADLINE) for _ in range(32)]
        assert all(next(stream) for stream in streams)
        with pytest.raises(grpc.RpcError, match="DEADLINE_EXCEEDED"):
            next(join(iter(silence.get, None), timeout=1))
        for _ in range(33):
            silence.put(None)


def test_idle_strangers_give_way_to_a_client_and_do_not_flood_the_log(federation, certs):
    few_files = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (480, 480))}
    server = federation.serve(certs.flag, "--properties-timeout=1h", **few_files)
    with ExitStack() as stack:
        strangers = [stack.enter_context(dial(server)) for _ in range(400)]
        federation.swarm(server, **certs.of("n0"))
        server.wait_for_log("n0 joined")
        wait_for(lambda: len(select.select(strangers, [], [], 0)[0]) >= 400 - 256)
    assert server.log().count("turned away") == 20


def test_a_renewed_certificate_is_served_and_a_broken_one_is_not(federation, certs):
    server = federation.serve(certs.flag, "--rounds=1")
    host = server.address.split(":")[0]
    context = ssl.create_default_context(cafile=certs.ca)
    context.set_alpn_protocols(["h2"])

    def serves_the_file():
        with context.wrap_socket(dial(server), server_hostname=host) as secure:
            served = ssl.DER_cert_to_PEM_cert(secure.getpeercert(binary_form=True))
        return served == (certs.path / "server.pem").read_text()

    early = federation.swarm(server, **certs.of("n0"))
    server.wait_for_log("n0 joined")
    assert serves_the_file()
    certs.run("--hosts=renewed.example.org")
    wait_for(serves_the_file)
    (certs.path / "server.key").write_text("half written")
    server.wait_for_log("keeping the certificate as it was")
    assert serves_the_file()
    late = federation.swarm(server, first=3, **certs.of("n3"))
    assert early.wait() == late.wait() == server.wait() == 0
    assert "rejoined" not in server.log()


def test_a_key_may_come_from_a_pipe(federation, certs):
    reading, writing = os.pipe()
    with open(reading):
        with open(writing, "wb") as pipe:
            pipe.write((certs.path / "server.key").read_bytes())
        flags = [certs.flag, f"--tls-key=/dev/fd/{reading}", "--rounds=1", "--min-clients=1"]
        server = federation.serve(*flags, pass_fds=[reading])
    assert federation.swarm(server, **certs.of("n0")).wait() == server.wait() == 0


def test_a_client_that_dials_again_shows_its_renewed_certificate(federation, certs):
    flags = [certs.flag, "--rounds=1", "--min-clients=2"]
    first = federation.serve(*flags)
    renewed = federation.swarm(first, **certs.of("n0"))
    first.wait_for_log("n0 joined")
    first.kill()
    certs.run("--revoke=n0", "--clients=n0")
    second = federation.restart(first, *flags)
    other = federation.swarm(second, first=3, **certs.of("n3"))
    assert renewed.wait() == other.wait() == second.wait() == 0


def test_a_stranger_is_cut_after_its_time_and_a_client_is_not(federation):
    server = federation.serve("--properties-timeout=2s")
    federation.swarm(server)
    server.wait_for_log("n0 joined")
    with dial(server) as stranger:
        assert stranger.recv(1) == b""
    assert server.log().count("it did not join within") == 1
    assert "left" not in server.log().replace(" left)", "")


def test_a_stranger_is_cut_even_if_it_was_a_client_before(federation):
    server = federation.serve("--properties-timeout=2s")
    former = federation.peer(server).introduce("former")
    server.wait_for_log("former joined")
    states = []
    former.channel.subscribe(states.append)
    wait_for(lambda: grpc.ChannelConnectivity.READY in states)
    former.cancel_stream()
    server.wait_for_log("former left")
    wait_for(lambda: grpc.ChannelConnectivity.IDLE in states)


def test_clients_past_the_limit_are_turned_away(federation):
    server = federation.serve("--min-clients=1", "--max-clients=1")
    federation.peer(server).introduce("first").expect("get_parameters")
    second = federation.swarm(server)
    assert second.wait() == 1
    assert "--max-clients of 1" in second.log()


def test_certs_never_replaces_a_credential_unasked(certs):
    before = (certs.path / "clients/n0.key").read_bytes()
    refused = fedagg("certs", "--out", certs.path, "--clients=new,n0")
    assert refused.returncode == 2
    assert "n0 has a certificate already" in refused.stderr
    assert not (certs.path / "clients/new.pem").exists()
    assert (certs.path / "clients/n0.key").read_bytes() == before
    certs.run("--revoke=n0", "--clients=n0")
    assert (certs.path / "clients/n0.key").read_bytes() != before
