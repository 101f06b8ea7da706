"""Clients behind a real nginx, with the server's default flags."""

import re
import shutil
import socket
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from harness import ROOT, Constant, exit_codes, free_port, running, wait_for

NGINX = shutil.which("nginx")
pytestmark = pytest.mark.skipif(NGINX is None, reason="no nginx")
FIT_SECONDS = 70  # Longer than nginx's idle limits, and than those of common load balancers.


class SlowAtFirst(Constant):
    def fit(self, parameters, config):
        time.sleep(FIT_SECONDS if config["server_round"] == 1 else 0)
        return super().fit(parameters, config)


def documented_location(address):
    """Returns the nginx settings that the manual gives for grpc_pass."""
    block = re.search(r"```nginx\n(.*?)```", (ROOT / "docs/proxies.md").read_text(), re.DOTALL)[1]
    return block.replace("127.0.0.1:8080", address)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_long_fits_and_many_rounds_pass_through_nginx(federation, tmp_path, start_from_zeros):
    ones = np.ones(100_000, np.float32)
    server = federation.serve("--rounds=8", "--min-clients=4", *start_from_zeros(ones.size))
    ports = {name: free_port() for name in ("tcp-60s", "tcp-30s", "grpc", "default-grpc")}
    temporary = "".join(
        f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    tcp = "".join(
        f"server {{ listen 127.0.0.1:{ports[f'tcp-{idle}']}; proxy_timeout {idle}; "
        f"proxy_pass {server.address}; }}"
        for idle in ("60s", "30s")
    )
    (tmp_path / "nginx.conf").write_text(f"""
        load_module {Path(NGINX).parents[1]}/lib/nginx/modules/ngx_stream_module.so;
        daemon off; master_process off; pid nginx.pid; events {{}}
        stream {{ {tcp} }}
        http {{
          access_log off; {temporary}
          server {{ listen 127.0.0.1:{ports["grpc"]} http2; {documented_location(server.address)} }}
          server {{
            listen 127.0.0.1:{ports["default-grpc"]} http2;
            location / {{ grpc_pass {server.address}; }}
          }}
        }}""")
    with running(NGINX, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"):
        wait_for(lambda: is_listening(ports["default-grpc"]))
        ways = {name: SimpleNamespace(address=f"127.0.0.1:{port}") for name, port in ports.items()}
        native = federation.swarm(ways.pop("default-grpc"))
        flowers = [federation.flower(way, SlowAtFirst(name, [ones])) for name, way in ways.items()]
        assert exit_codes(flowers) == [0, 0, 0]
        assert native.wait() == server.wait() == 0
    assert [record["accepted"] for record in server.rounds()] == [
        ["grpc", "n0", "tcp-30s", "tcp-60s"]
    ] * 8
