"""A proxy on loopback that delays bytes, and paces them, as a long link would."""

import queue
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress


def _forward(source: socket.socket, sink: socket.socket, delay: float, rate: float) -> None:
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
            free_at = max(free_at, time.monotonic()) + len(data) / rate
            in_flight.put((free_at + delay, data))
            time.sleep(max(0, free_at - 0.01 - time.monotonic()))  # It queues for 10 ms at most.
    in_flight.put((0, b""))


@contextmanager
def slow_link(port: int, delay: float, rate: float) -> Iterator[int]:
    """Gives the port of a way to `port`, of `delay` seconds and `rate` bytes a second each way."""

    def accept() -> None:
        with suppress(OSError):
            while True:
                client = listener.accept()[0]
                server = socket.create_connection(("127.0.0.1", port))
                for ends in ((client, server), (server, client)):
                    threading.Thread(
                        target=_forward, args=(*ends, delay, rate), daemon=True
                    ).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield listener.getsockname()[1]
