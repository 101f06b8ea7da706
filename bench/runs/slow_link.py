"""A proxy on loopback that adds latency and limits bandwidth, like a long-distance link."""

import queue
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress


class ByteCounter:
    """Counts the bytes that a proxy passes, in both directions."""

    def __init__(self) -> None:
        self.total = 0
        self._lock = threading.Lock()

    def add(self, count: int) -> None:
        with self._lock:
            self.total += count


def _forward(
    source: socket.socket, sink: socket.socket, delay: float, rate: float, counter: ByteCounter
) -> None:
    in_flight: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()

    def deliver() -> None:
        with suppress(OSError), sink:
            for due, data in iter(in_flight.get, (0, b"")):
                time.sleep(max(0, due - time.monotonic()))
                sink.sendall(data)

    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    threading.Thread(target=deliver, daemon=True).start()
    free_at = 0.0
    with suppress(OSError):
        while data := source.recv(1 << 20):
            counter.add(len(data))
            free_at = max(free_at, time.monotonic()) + len(data) / rate
            in_flight.put((free_at + delay, data))
            # At most 10 ms of data is queued.
            time.sleep(max(0, free_at - 0.01 - time.monotonic()))
    in_flight.put((0, b""))


@contextmanager
def slow_link(
    port: int, delay: float, rate: float, counter: ByteCounter | None = None
) -> Iterator[int]:
    """Yields the port of a proxy to `port`.

    In each direction, the proxy adds `delay` seconds and passes at most `rate` bytes per second.
    """

    def accept() -> None:
        with suppress(OSError):
            while True:
                client = listener.accept()[0]
                server = socket.create_connection(("127.0.0.1", port))
                for ends in ((client, server), (server, client)):
                    arguments = (*ends, delay, rate, counter or ByteCounter())
                    threading.Thread(target=_forward, args=arguments, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield listener.getsockname()[1]
