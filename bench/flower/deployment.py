"""Starts Flower's own SuperNodes and SuperLink, on loopback."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Self

import psutil

# By default, Flower's programs report their use and ask for newer releases.
_QUIET = {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}


def unused_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


class Program:
    """One of Flower's programs, with a home folder of its own. It cannot import fedagg.

    `prefix` is the Python environment that it comes from.
    """

    def __init__(
        self, home: Path, *command: object, prefix: str = sys.prefix, env: Mapping[str, str] = {}
    ) -> None:
        home.mkdir(parents=True, exist_ok=True)
        self._log = home / "log"
        self._env = {**os.environ, **_QUIET, "FLWR_HOME": str(home), "PYTHONPATH": "", **env}
        self._env |= {"PATH": f"{prefix}/bin:{os.environ['PATH']}", "OMP_NUM_THREADS": "1"}
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                list(map(str, command)), stdout=log, stderr=log, cwd=home, env=self._env
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.kill()

    def log(self) -> str:
        return self._log.read_text()

    def family(self) -> list[psutil.Process]:
        """Returns the program's process, and all that it has started."""
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(self.process.pid)
            return [parent, *parent.children(recursive=True)]
        return []

    def kill(self) -> None:
        for process in self.family() if self.process.poll() is None else []:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(signal.SIGKILL)
        self.process.wait()


def supernode(
    home: Path,
    address: str,
    node_config: str,
    *flags: object,
    prefix: str = sys.prefix,
    env: Mapping[str, str] = {},
) -> Program:
    """Without `flags`, the node uses no TLS."""
    command = ["flower-supernode", f"--superlink={address}", f"--node-config={node_config}"]
    command += ["--host=127.0.0.1", f"--port={unused_port()}"]
    return Program(home, *command, *(flags or ["--insecure"]), prefix=prefix, env=env)


class SuperLink(Program):
    def __init__(self, home: Path) -> None:
        port = unused_port()
        self.address = f"127.0.0.1:{port}"
        flags = ["--insecure", "--disable-runtime-dependency-installation", "--host=127.0.0.1"]
        super().__init__(home, "flower-superlink", *flags, f"--port={port}")
        connection = f'[superlink.here]\naddress = "{self.address}"\ninsecure = true\n'
        (home / "config.toml").write_text(f'[superlink]\ndefault = "here"\n{connection}')
        while True:
            if self.process.poll() is not None:
                raise RuntimeError(self.log())
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.1)

    def wait_for_nodes(self, count: int) -> None:
        while self.log().count("Activated node_id") < count:
            if self.process.poll() is not None:
                raise RuntimeError(self.log())
            time.sleep(0.1)

    def start_run(self, app: Path, run_config: str) -> None:
        command = ["flwr", "run", str(app), "here", f"--run-config={run_config}"]
        subprocess.run(command, env=self._env, check=True, stdout=subprocess.DEVNULL)
