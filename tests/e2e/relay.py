"""A proxy that stops or slows one client's transfers."""

import socket
import threading
import time
from contextlib import suppress

PREFACE_BYTES, DATA_FRAME = 24, 0


class Relay:
    """Forwards one HTTP/2 connection.

    After `download` bytes, the relay stops reading from the server, as a frozen client does. After
    `upload` bytes, it drops the client's data frames. With `pause`, it instead waits that long
    before each data frame. Pings and their answers still pass.
    """

    def __init__(self, server, download=float("inf"), upload=float("inf"), pause=None):
        self._limits = download, upload, pause
        self._sockets = [socket.create_server(("127.0.0.1", 0))]
        self.address = f"127.0.0.1:{self._sockets[0].getsockname()[1]}"
        self.upload_limited = threading.Event()
        threading.Thread(target=self._serve, args=(server.address,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for end in self._sockets:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
            end.close()

    def _serve(self, address):
        host, port = address.split(":")
        with suppress(OSError):
            client = self._sockets[0].accept()[0]
            server = socket.create_connection((host, int(port)))
            self._sockets += [client, server]
            threading.Thread(target=self._down, args=(server, client), daemon=True).start()
            with client.makefile("rb") as source:
                self._up(source, server)

    def _down(self, server, client):
        left = self._limits[0]
        with suppress(OSError):
            while left > 0 and (data := server.recv(1 << 16)):
                client.sendall(data)
                left -= len(data)

    def _up(self, source, server):
        _, left, pause = self._limits
        server.sendall(source.read(PREFACE_BYTES))
        while len(header := source.read(9)) == 9:
            frame = header + source.read(int.from_bytes(header[:3], "big"))
            if header[3] != DATA_FRAME or (left := left - len(frame)) >= 0:
                server.sendall(frame)
                continue
            if not self.upload_limited.is_set():
                # The frame may hold most of the update. Send its start as a separate frame.
                kept = max(len(frame) + left - 9, 0)
                server.sendall(kept.to_bytes(3, "big") + header[3:] + frame[9 : 9 + kept])
                frame = frame[kept:]
                self.upload_limited.set()
            for start in range(9, len(frame) if pause else 0, 1 << 14):
                time.sleep(pause)
                piece = frame[start : start + (1 << 14)]
                server.sendall(len(piece).to_bytes(3, "big") + header[3:] + piece)
