"""Runs the cross-compiled, client-only build against a server that is built for this machine."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from harness import DEADLINE, FEDAGG, ROOT, Federation

CLIENT = ROOT / "build-client-arm64/bin/fedagg"


def test_it_was_built_without_the_servers_libraries(qemu):
    headers = {path.name for path in Path(os.environ["FEDAGG_SYSROOT"], "usr/include").iterdir()}
    assert "grpcpp" in headers
    assert headers.isdisjoint({"eigen3", "oneapi", "tbb", "yaml.h", "zip.h"})
    manual = subprocess.check_output([*qemu, CLIENT, "--help"], text=True)
    assert re.findall(r"^  (\w+)  ", manual, re.M) == ["client", "probe"]


def test_it_probes_its_architecture(qemu):
    properties = json.loads(subprocess.check_output([*qemu, CLIENT, "probe", "--json"]))
    assert properties["cpu_arch"] == "aarch64"


def test_it_is_selected_by_hardware_and_trains_as_a_native_client_does(qemu, tmp_path):
    def train(federation, program, *flags):
        server = federation.serve("--rounds=2", "--min-clients=1", *flags)
        command = [*program, "client", f"--server={server.address}", "--name=a", "--shard=0/100"]
        subprocess.run(command, check=True, timeout=DEADLINE)
        assert server.wait() == 0
        return server

    with Federation(tmp_path) as federation:
        emulated = train(federation, [*qemu, CLIENT], '--require=cpu_arch == "aarch64"')
        native = train(federation, [FEDAGG])
    assert emulated.rounds()[-1]["metrics"]["accuracy"] > 0.5
    for on_arm, here in zip(emulated.model(), native.model(), strict=True):
        assert on_arm == pytest.approx(here, abs=1e-3)
