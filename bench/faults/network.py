"""Gives each host a network namespace, and joins them with a bridge in one more namespace.

No namespace has a route to the outside. The namespaces have no names, so they disappear when the
last process of the soak ends.
"""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

from linux import enter_network_namespace, enter_new_network_namespace
from workload import CLIENTS, SERVER

HOSTS = (SERVER, *CLIENTS)
PORT = 8080
# The queue holds a whole model, so packets are lost only during a cut.
SHAPING = "root tbf rate 200mbit burst 96kb limit 8mb"


def address_of(host: str) -> str:
    return f"192.0.2.{HOSTS.index(host) + 1}"


def _mac_of(host: str) -> str:
    return f"02:00:00:00:00:{HOSTS.index(host) + 1:02x}"


def _batch(program: str, *commands: str) -> None:
    subprocess.run([program, "-batch", "-"], input="\n".join(commands), text=True, check=True)


class Network:
    """Creating a Network moves the calling process permanently into the bridge's namespace."""

    def __init__(self) -> None:
        self._namespaces = {host: enter_new_network_namespace() for host in HOSTS}
        self._bridge = enter_new_network_namespace()
        _batch("ip", "link add name switch up type bridge")
        for host in HOSTS:
            self._attach(host)
        self._counters = os.open("/proc/thread-self/net/dev", os.O_RDONLY)
        # Keep one `ip` process running. Starting it for each cut takes longer than the shortest
        # phases.
        self._ip = subprocess.Popen(["ip", "-batch", "-"], stdin=subprocess.PIPE, bufsize=0)

    def _attach(self, host: str) -> None:
        namespace = f"/proc/{os.getpid()}/fd/{self._namespaces[host]}"
        peer = f"name eth0 address {_mac_of(host)} netns {namespace}"
        _batch("ip", f"link add name {host} up master switch type veth peer {peer}")
        # Without fixed neighbours, a failed ARP request would tell a host that its link is cut.
        neighbours = [
            f"neighbour add {address_of(other)} lladdr {_mac_of(other)} dev eth0 nud permanent"
            for other in HOSTS
            if other != host
        ]
        with self.inside(host):
            address = f"address add {address_of(host)}/24 dev eth0"
            _batch("ip", "link set lo up", "link set eth0 up", address, *neighbours)
        if host != SERVER:
            _batch("tc", f"qdisc add dev {host} {SHAPING}")
            with self.inside(host):
                _batch("tc", f"qdisc add dev eth0 {SHAPING}")

    @contextmanager
    def inside(self, host: str) -> Iterator[None]:
        """Processes that are started in this block run on that host."""
        enter_network_namespace(self._namespaces[host])
        try:
            yield
        finally:
            enter_network_namespace(self._bridge)

    def cut(self, host: str) -> None:
        """Drops all packets to and from the host. The host's interface stays up."""
        self._command(f"link set dev {host} nomaster")

    def reconnect(self, host: str) -> None:
        self._command(f"link set dev {host} master switch")

    def _command(self, command: str) -> None:
        """ip exits if a command fails, so the next command then raises BrokenPipeError."""
        assert self._ip.stdin is not None
        self._ip.stdin.write(f"{command}\n".encode())

    def traffic(self) -> dict[str, tuple[int, int]]:
        """Returns the bytes that each client has sent and received so far."""
        rows = (row.split() for row in os.pread(self._counters, 1 << 16, 0).decode().splitlines())
        return {row[0][:-1]: (int(row[1]), int(row[9])) for row in rows if row[0][:-1] in CLIENTS}

    def server_is_connected_to(self, client: str) -> bool:
        command = ["ss", "--no-header", "--tcp", "--numeric", "state", "established"]
        with self.inside(SERVER):
            return bool(subprocess.check_output([*command, "dst", address_of(client)]))
