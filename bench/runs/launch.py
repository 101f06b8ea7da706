"""A server and native clients on loopback, for the benchmarks of whole runs."""

import ctypes
import json
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

BUILD = Path(__file__).resolve().parents[2] / "build"
MIB = 1 << 20


@contextmanager
def running(*command: object, log: IO[bytes] | None = None) -> Iterator[subprocess.Popen[str]]:
    args = list(map(str, command))
    with subprocess.Popen(args, stdout=subprocess.PIPE, stderr=log, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def cpu_seconds_of(pid: int) -> float:
    """Returns a process's CPU time so far. Its CPU clock is far finer than the ticks in /proc."""
    clock = ctypes.c_int()
    if ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)) != 0:
        raise ProcessLookupError(pid)
    return time.clock_gettime(clock.value)


class Run(ExitStack):
    """A server that keeps running until the `with` block ends. Its files are then deleted."""

    def __init__(self, *flags: str) -> None:
        super().__init__()
        self._folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self._log = self.enter_context((self._folder / "log").open("wb"))
        command = [BUILD / "bin/fedagg", "serve", "--listen=127.0.0.1:0", "--backend=cpu"]
        command += [f"--out={self._folder / 'run'}", "--rounds=1000000", "--keep-checkpoints=2"]
        self._server = self.enter_context(running(*command, *flags, log=self._log))
        while not (found := re.search(r"listening on \S+:(\d+)\n", self.log())):
            if self._server.poll() is not None:
                raise RuntimeError(self.log())
            time.sleep(0.01)
        self.port = int(found[1])

    def log(self) -> str:
        return (self._folder / "log").read_text()

    def page(self) -> str:
        """Returns the status page's URL. The server needs --http."""
        return self.log().partition("the status page is at ")[2].split()[0]

    def join(self, port: int | None = None, **options: int | str) -> None:
        args = [
            f"{k}={v}" for k, v in ({"server": f"127.0.0.1:{port or self.port}"} | options).items()
        ]
        self.enter_context(running(BUILD / "tests/swarm", *args, log=self._log))

    def join_from_python(self, *args: object, port: int | None = None) -> None:
        """Starts idle_client.py. `args` are its arguments after the server's address."""
        command = [sys.executable, Path(__file__).with_name("idle_client.py")]
        self.enter_context(
            running(*command, f"127.0.0.1:{port or self.port}", *args, log=self._log)
        )

    def join_and_leave(self, names: int) -> None:
        """Lets `names` clients join, send their properties, and leave."""
        for first in range(0, names, 250):
            args = [f"server=127.0.0.1:{self.port}", "prefix=visitor-", f"first={first}"]
            with running(BUILD / "tests/swarm", *args, f"clients={min(250, names - first)}"):
                self._wait_for_log(" joined from ", min(first + 250, names))
        self._wait_for_log(" left: ", names)

    def _wait_for_log(self, text: str, count: int) -> None:
        deadline = time.monotonic() + 120
        while self.log().count(text) < count:
            if time.monotonic() > deadline:
                raise RuntimeError(self.log()[-2000:])
            time.sleep(0.05)

    def command(self, *args: str) -> float:
        """Runs `fedagg ctl`, and returns its seconds. The server needs --wait-for-commands."""
        start = time.monotonic()
        command = [BUILD / "bin/fedagg", "ctl", args[0], self._folder / "run", *args[1:]]
        subprocess.run(list(map(str, command)), check=True, capture_output=True)
        return time.monotonic() - start

    def fleet(self) -> dict[str, Any]:
        return dict(json.loads((self._folder / "run/clients.json").read_text())["clients"])

    def rounds(self, count: int) -> Iterator[dict[str, Any]]:
        """Yields each round's record when that round ends."""
        lines = (line for line in self._server.stdout or () if line.startswith("round"))
        with ExitStack() as stack:
            records = None
            for _ in range(count):
                if "updates" not in next(lines, ""):
                    raise RuntimeError(f"a round failed:\n{self.log()[-2000:]}")
                records = records or stack.enter_context((self._folder / "run/rounds.jsonl").open())
                yield json.loads(records.readline())

    def cpu_seconds(self) -> float:
        return cpu_seconds_of(self._server.pid)

    def memory(self, key: str) -> int:
        """Returns the server's memory in bytes. `key` is VmRSS for now, or VmHWM for the peak."""
        status = Path(f"/proc/{self._server.pid}/status").read_text()
        return int(status.partition(f"{key}:")[2].split()[0]) << 10
