"""A native client keeps its work when its link becomes slow or dies."""

import socket
import threading
import time
from contextlib import ExitStack, suppress

import pytest
from harness import wait_for

MIB = 1 << 20
MODEL_BYTES = 16 * MIB
STALL_SECONDS = 4
SLOW_SECONDS = 2 * STALL_SECONDS


class SlowingProxy(ExitStack):
    """A TCP proxy that becomes slow after `after` bytes in one direction.

    It is slow for SLOW_SECONDS, and then fast again. While it is slow, it carries `kibibytes` in
    each stall timeout. The default is enough for small chunks, but not for large ones.
    """

    def __init__(self, server, direction, after, kibibytes=384):
        super().__init__()
        self._direction, self._fast_bytes = direction, after
        self._bytes_per_second = kibibytes * 1024 / STALL_SECONDS
        self.slow_until = None
        listener = self._own(socket.socket())
        listener.bind(("127.0.0.1", 0))
        listener.listen()
        self.address = f"127.0.0.1:{listener.getsockname()[1]}"
        threading.Thread(target=self._serve, args=(listener, server.address), daemon=True).start()

    def _own(self, end):
        # With a large buffer, the sender would not notice for a long time that the link is slow.
        end.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 15)
        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.callback(self._close, end)
        return end

    @staticmethod
    def _close(end):
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
        end.close()

    def _serve(self, listener, address):
        host, port = address.split(":")
        with suppress(OSError):
            while True:
                client, server = self._own(listener.accept()[0]), self._own(socket.socket())
                server.connect((host, int(port)))
                for route in ((client, server, "upload"), (server, client, "download")):
                    threading.Thread(target=self._copy, args=route, daemon=True).start()

    def _copy(self, source, sink, direction):
        with suppress(OSError):
            while data := source.recv(1 << 14):
                if direction == self._direction:
                    self._delay(source, len(data))
                sink.sendall(data)
        self._on_end(source, sink)

    def _on_end(self, *ends):
        for end in ends:
            self._close(end)

    def _delay(self, source, size):
        self._fast_bytes -= size
        if self._fast_bytes < 0:
            self.slow_until = self.slow_until or time.monotonic() + SLOW_SECONDS
            if time.monotonic() < self.slow_until:
                time.sleep(size / self._bytes_per_second)


class StoppingProxy(SlowingProxy):
    """Stops forwarding one direction of one connection after `after` bytes, and never closes it.

    With `discards`, it still reads the bytes, so that the sender notices nothing.
    """

    def __init__(self, server, direction, after, discards=False):
        self._discards = discards
        self._ended = threading.Event()
        super().__init__(server, direction, after)
        self.callback(self._ended.set)

    def _delay(self, source, size):
        self._fast_bytes -= size
        if self._fast_bytes < 0:
            self._fast_bytes = float("inf")
            while self._discards and source.recv(1 << 16):
                pass
            self._ended.wait()

    def _on_end(self, *ends):
        pass


@pytest.fixture
def serve(federation, start_from_zeros):
    flags = [f"--stall-timeout={STALL_SECONDS}s"]
    return lambda *more: federation.serve(*flags, *start_from_zeros(MODEL_BYTES // 4), *more)


@pytest.mark.parametrize("direction", ["upload", "download"])
def test_a_transfer_survives_a_fast_link_that_becomes_slow(federation, serve, direction):
    """The first round is fast, so the second round begins with large chunks."""
    server = serve("--rounds=2", "--min-clients=1")
    with SlowingProxy(server, direction, after=MODEL_BYTES + 2 * MIB) as proxy:
        assert federation.swarm(proxy).wait() == server.wait() == 0
    assert proxy.slow_until < time.monotonic()
    assert "--stall-timeout" not in server.log()
    assert [record["accepted"] for record in server.rounds()] == [["n0"], ["n0"]]


def test_a_download_that_never_completes_a_chunk_counts_as_stalled(federation, serve):
    server = serve("--rounds=1", "--min-clients=1")
    with SlowingProxy(server, "download", after=2 * MIB, kibibytes=128) as proxy:
        federation.swarm(proxy)
        server.wait_for_log("its download made no progress")


def test_a_client_that_still_reads_the_model_of_a_closed_round_stays(federation, serve):
    server = serve("--min-clients=2", "--quorum=1", "--round-timeout=1s", "--rounds=1000")
    with SlowingProxy(server, "download", after=2 * MIB) as proxy:
        federation.swarm(proxy, prefix="slow")
        federation.swarm(server)
        wait_for((server.path / "rounds.jsonl").exists)
        wait_for(lambda: any("slow0" in record["accepted"] for record in server.rounds()))
        assert " left: " not in server.log()
    assert proxy.slow_until < time.monotonic()


def test_a_client_reconnects_although_its_write_is_stuck_in_a_dead_connection(
    federation, start_from_zeros
):
    server = federation.serve("--rounds=2", "--min-clients=1", *start_from_zeros(MODEL_BYTES // 4))
    with StoppingProxy(server, "upload", after=MODEL_BYTES + 2 * MIB) as proxy:
        client = federation.swarm(proxy)
        assert client.wait() == server.wait() == 0
    assert "reached the server again" in client.log()
    assert "--stall-timeout" not in server.log()


@pytest.mark.parametrize(
    ("direction", "discards", "reason"),
    [("upload", True, "upload stopped arriving"), ("download", False, "it is silent")],
)
def test_a_transfer_that_stops_in_a_proxy_resumes_and_the_server_exits(
    federation, serve, direction, discards, reason
):
    server = serve("--rounds=2", "--min-clients=1")
    with StoppingProxy(server, direction, MODEL_BYTES + 2 * MIB, discards) as proxy:
        client = federation.swarm(proxy)
        assert client.wait() == server.wait() == 0
    assert reason in client.log()
    assert "--stall-timeout" not in server.log()
