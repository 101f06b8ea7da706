"""Installs the client-only wheels with pip under qemu, and trains against a native server.

`scripts/test arm64` builds the wheels, and names each Python and C library in a variable.
"""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest
from harness import DEADLINE, ROOT, Federation, fedagg, run_to_the_end
from wheels import (
    DIST,
    check_needs_only_ubuntu_22_04,
    check_runs_a_flower_app,
    package,
    python_prefix,
    unpack_binaries,
)

pytestmark = pytest.mark.skipif(
    "FEDAGG_ARM64_GLIBC" not in os.environ, reason="there is no micromamba to get the Pythons with"
)


class System(NamedTuple):
    python: str
    glibc: str
    cpu: str
    pip: str
    wheel: str  # The tags of the wheel that pip should choose.


# JetPack 6 has glibc 2.35, which neither Debian nor conda-forge offers. So its Python and its pip
# are tested on the versions of glibc just before and after that one.
OLDEST = System("3.10", "2.34", "cortex-a76", "pip==22.0.2", "cp310-cp310")
DEBIAN_12 = System("3.11", "2.36", "cortex-a72", "pip==23.0.1", "cp311-cp311")
SYSTEMS = [
    OLDEST,
    OLDEST._replace(glibc="2.36"),
    DEBIAN_12,
    System("3.12", "2.36", "cortex-a76", "pip", "cp312-abi3"),
    System("3.14", "2.36", "cortex-a76", "pip", "cp312-abi3"),
]
PLATFORM = "manylinux_2_35_aarch64"
each_wheel = pytest.mark.parametrize("tags", sorted({system.wheel for system in SYSTEMS}))

# Since Linux 6.7, a user namespace has its own table of interpreters. An older kernel refuses the
# mount. So the machine's table never changes. The flag O lets qemu run a program that is in memory.
START_ARM_PROGRAMS_WITH_QEMU = r"""
mount -t binfmt_misc none /proc/sys/fs/binfmt_misc
printf %s ":arm64:M:18:\xb7\x00::$(command -v qemu-aarch64):O" >/proc/sys/fs/binfmt_misc/register
exec "$@"
"""
WITH_ARM_CHILDREN = [
    *("unshare", "--map-root-user", "--mount"),
    *("bash", "-ec", START_ARM_PROGRAMS_WITH_QEMU, "-"),
]

SERVER_CALLS = """
import fedagg, numpy as np
from fedagg import *

for call in (
    lambda: serve(rounds=1),
    lambda: simulate(print, 2),
    lambda: aggregate(np.ones((2, 2))),
    lambda: Aggregator(rule="median"),
):
    try:
        call()
    except NotImplementedError as error:
        print(error)
"""


def wheel_for(tags):
    return package(f"client-arm64/fedagg-*-{tags}-{PLATFORM}.whl")


class Board:
    """An emulated system with fedagg in a virtual environment."""

    def __init__(self, system, folder):
        self.system = system
        self.python = ["qemu-aarch64", folder / "venv/bin/python"]
        self.site = folder / f"venv/lib/python{system.python}/site-packages"
        self.libraries = folder / "lib"
        self.libraries.mkdir()
        root = Path(os.environ["FEDAGG_ARM64_GLIBC" if system is OLDEST else "FEDAGG_ARM64_DEBIAN"])
        prefix = root / "usr" if system is DEBIAN_12 else python_prefix(system.python, "ARM64_")
        if system is OLDEST:  # Its root has only glibc.
            for name in "libgcc_s.so.1", "libstdc++.so.6", "libz.so.1":
                (self.libraries / name).symlink_to(prefix / "lib" / name)
        self.env = os.environ | {
            "PYTHONPYCACHEPREFIX": "",
            "QEMU_CPU": system.cpu,
            "QEMU_LD_PREFIX": str(root),
            "QEMU_SET_ENV": f"LD_LIBRARY_PATH={self.libraries}",
        }
        base = prefix / f"bin/python{system.python}"
        self.run("qemu-aarch64", base, "-m", "venv", "--without-pip", folder / "venv")
        self._install_dependencies()
        self._install_fedagg()

    def run(self, *command):
        return run_to_the_end(*command, env=self.env)

    def _install_dependencies(self):
        """Uses this machine's pip, because under qemu that would take minutes."""
        wheel = f"{wheel_for(self.system.wheel)}{'[flower]' if self.system is OLDEST else ''}"
        older = [f"manylinux_2_{minor}_aarch64" for minor in range(17, 35)]
        platforms = [f"--platform={name}" for name in (PLATFORM, *older, "manylinux2014_aarch64")]
        pip = [python_prefix(self.system.python) / "bin/python", "-m", "pip", "install", "--quiet"]
        self.run(
            *pip, f"--target={self.site}", "--only-binary=:all:", *platforms, wheel, self.system.pip
        )
        for path in [*self.site.glob("fedagg*"), self.site / "bin"]:
            shutil.rmtree(path)

    def _install_fedagg(self):
        """The emulated pip chooses the wheel. On glibc 2.34 it must be told the platform."""
        told = [f"--platform={PLATFORM}", f"--target={self.site}", "--no-deps"]
        flags = [
            "--no-index",
            f"--find-links={DIST}/client-arm64",
            *(told if self.system is OLDEST else []),
        ]
        self.run(*self.python, "-m", "pip", "install", "--quiet", "--no-compile", *flags, "fedagg")


@pytest.fixture(scope="module")
def oldest_board(tmp_path_factory):
    return Board(OLDEST, tmp_path_factory.mktemp("board"))


@pytest.fixture(params=SYSTEMS, ids=lambda system: f"python{system.python}-glibc{system.glibc}")
def board(request, tmp_path_factory):
    if request.param is OLDEST:
        return request.getfixturevalue("oldest_board")
    return Board(request.param, tmp_path_factory.mktemp("board"))


@each_wheel
def test_a_wheel_has_its_libraries_and_their_notices(tags, tmp_path):
    binaries = unpack_binaries(wheel_for(tags), tmp_path)
    check_needs_only_ubuntu_22_04(binaries)
    notices = {path.name for path in tmp_path.glob("*.dist-info/licenses/**/*")}
    assert notices >= {"LICENSE", "LGPL-2.1", "libcurl4", "libgrpc29", "libssl3", "nanobind"}
    assert not [path for path in binaries if re.match("lib(tbb|yaml|zip|microhttpd)", path.name)]


@each_wheel
def test_a_wheel_suits_the_16_kib_pages_of_a_raspberry_pi_5(tags, tmp_path):
    for path in unpack_binaries(wheel_for(tags), tmp_path):
        headers = subprocess.check_output(["readelf", "--segments", "--wide", path], text=True)
        loads = [line.split() for line in headers.splitlines() if line.startswith("  LOAD ")]
        assert loads
        for _, offset, address, *_, alignment in loads:
            assert int(alignment, 16) % 16384 == (int(address, 16) - int(offset, 16)) % 16384 == 0


def test_a_client_trains_over_tls(board, tmp_path, capsys):
    installed = next(board.site.glob("fedagg-*.dist-info/WHEEL")).read_text()
    assert f"Tag: {board.system.wheel}-{PLATFORM}" in installed
    certs = tmp_path / "certs"
    assert fedagg("certs", f"--out={certs}", "--clients=board").returncode == 0
    with Federation(tmp_path) as federation:
        only_arm = '--require=cpu_arch == "aarch64"'
        server = federation.serve("--rounds=5", "--min-clients=1", f"--certs={certs}", only_arm)
        address = server.wait_for_log(r"listening on (\S+:\d+)")[1]
        client = Path(__file__).with_name("line_client.py")
        report = json.loads(board.run(*board.python, client, address, "board", certs))
        assert server.wait() == 0
    assert server.model()[0] == pytest.approx([3, 1], abs=0.01)
    assert report["python"].startswith(f"{board.system.python}.")
    assert report["libc"] == f"glibc {board.system.glibc}"
    assert {Path(path).parent.name for path in report["grpc"]} == {"fedagg.libs"}
    with capsys.disabled():
        print(f"\nTrained under qemu on Python {report['python']} and {report['libc']}")


def test_the_servers_functions_say_that_the_package_is_client_only(oldest_board):
    errors = oldest_board.run(*oldest_board.python, "-c", SERVER_CALLS).splitlines()
    assert [line.split()[0] for line in errors] == ["serve", "simulate", *["aggregation"] * 2]
    assert all("this is the client-only package" in line for line in errors)


@pytest.mark.parametrize("codec", ["none", "int8"])
def test_the_program_trains(oldest_board, tmp_path, codec):
    with Federation(tmp_path) as federation:
        server = federation.serve("--rounds=2", "--min-clients=1", f"--compress={codec}")
        program = ["qemu-aarch64", oldest_board.site / "fedagg/bin/fedagg"]
        oldest_board.run(*program, "client", f"--server={server.address}", "--shard=0/100")
        assert server.wait() == 0
    assert server.rounds()[-1]["metrics"]["accuracy"] > 0.5


def test_the_command_and_the_package_find_an_integrated_gpu(oldest_board, request):
    if subprocess.run([*WITH_ARM_CHILDREN, "true"], timeout=DEADLINE).returncode != 0:
        pytest.skip("an emulated program can start another only on Linux 6.7 or later")
    driver = oldest_board.libraries / "libcuda.so.1"
    source = ROOT / "tests/support/stand_in_driver.cc"
    flags = ["-std=c++20", "-shared", "-fPIC", f"-I{ROOT}"]
    run_to_the_end("aarch64-linux-gnu-g++", *flags, source, "-o", driver)
    request.addfinalizer(driver.unlink)
    in_python = "import fedagg, json; print(json.dumps(fedagg.hardware_properties()))"
    for arguments in ("-m", "fedagg", "probe", "--json"), ("-c", in_python):
        command = ["env", "STAND_IN_INTEGRATED=1", *oldest_board.python, *arguments]
        properties = json.loads(oldest_board.run(*WITH_ARM_CHILDREN, *command))
        assert properties["cpu_arch"] == "aarch64"
        assert (properties["gpu_count"], properties["vram_shared"]) == (1, True)


def test_a_flower_app_runs(oldest_board, tmp_path):
    check_runs_a_flower_app(oldest_board.python, tmp_path, env=oldest_board.env)
