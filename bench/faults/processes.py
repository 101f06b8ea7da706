"""Starts, signals and reaps the server and the clients."""

import multiprocessing
import os
import signal
import subprocess
from contextlib import suppress
from multiprocessing.process import BaseProcess
from pathlib import Path

import workload
from network import PORT, Network, address_of
from soak_client import run_client
from workload import SERVER

NEVER = 1_000_000


class LinePipe:
    """A pipe that many processes write lines to, and that is read without waiting."""

    def __init__(self) -> None:
        self._reader, self.writer = os.pipe()
        os.set_blocking(self._reader, False)
        self._unfinished = b""

    def fileno(self) -> int:
        return self._reader

    def lines(self) -> list[str]:
        with suppress(BlockingIOError):
            self._unfinished += os.read(self._reader, 1 << 16)
        *lines, self._unfinished = self._unfinished.split(b"\n")
        return [line.decode() for line in lines]


class Processes:
    """Clients are forked from this process, so it must have no threads and must not use gRPC."""

    def __init__(self, network: Network, folder: Path, program: str, flags: list[str]) -> None:
        self._network = network
        self._folder = folder
        self._program = program
        self._flags = flags
        self._running: dict[str, subprocess.Popen[bytes] | BaseProcess] = {}
        self.server_output = LinePipe()
        self.client_entries = LinePipe()

    def all_ended(self) -> bool:
        return not self._running

    def is_running(self, host: str) -> bool:
        return host in self._running

    def start(self, host: str) -> None:
        with self._network.inside(host):
            self._running[host] = self._start_server() if host == SERVER else self._fork(host)

    def _start_server(self) -> subprocess.Popen[bytes]:
        command = [
            self._program,
            "serve",
            f"--listen={address_of(SERVER)}:{PORT}",
            "--insecure",
            "--backend=cpu",
            f"--out={self._folder / 'run'}",
            f"--initial-model={self._folder / 'initial.safetensors'}",
            f"--rounds={NEVER}",
            f"--max-failed-rounds={NEVER}",
            f"--keep-checkpoints={NEVER}",
            f"--min-clients={workload.MIN_CLIENTS}",
            f"--round-timeout={workload.ROUND_TIMEOUT}",
            f"--stall-timeout={workload.STALL_TIMEOUT}",
            f"--properties-timeout={workload.STALL_TIMEOUT}",
            f"--keepalive={workload.KEEPALIVE}",
            *self._flags,
        ]
        with (self._folder / "server.log").open("ab") as log:
            return subprocess.Popen(command, stdout=self.server_output.writer, stderr=log)

    def _fork(self, client: str) -> BaseProcess:
        process = multiprocessing.get_context("fork").Process(
            target=run_client, args=(client, self._folder, self.client_entries.writer)
        )
        process.start()
        return process

    def send(self, host: str, number: signal.Signals) -> None:
        pid = self._running[host].pid
        assert pid is not None
        os.kill(pid, number)

    def reap(self, host: str) -> None:
        """Waits for a process that was killed."""
        process = self._running.pop(host)
        if isinstance(process, BaseProcess):
            process.join()
        else:
            process.wait()

    def exits(self) -> dict[str, int]:
        """Returns the exit status of each process that has ended by itself since the last call."""
        statuses = {
            host: process.exitcode if isinstance(process, BaseProcess) else process.poll()
            for host, process in self._running.items()
        }
        ended = {host: status for host, status in statuses.items() if status is not None}
        for host in ended:
            del self._running[host]
        return ended

    def ask_server_to_stop(self) -> subprocess.Popen[bytes]:
        with self._network.inside(SERVER):
            command = [self._program, "ctl", "stop", str(self._folder / "run")]
            return subprocess.Popen(command, stdout=subprocess.DEVNULL)
