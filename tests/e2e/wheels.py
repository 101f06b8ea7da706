"""What the tests of the wheels share, on x86-64 and on Arm."""

import os
import re
import subprocess
import zipfile
from pathlib import Path

import pytest
from harness import DEADLINE, ROOT, Federation, running
from toy_apps import LEGACY_GAIN, legacy_app

DIST = ROOT / "dist"

# These are the newest symbol versions of Ubuntu 22.04, on which JetPack 6 is based.
NEWEST_VERSIONS = {"GLIBC": (2, 35), "GLIBCXX": (3, 4, 30), "CXXABI": (1, 3, 13)}
SYSTEM_LIBRARY = r"ld-linux.*|lib(c|m|resolv|gcc_s|stdc\+\+|z|cublas.*)\.so\.\d+"


def package(pattern):
    """Returns the newest file in dist/ that matches the pattern."""
    return max(DIST.glob(pattern), key=lambda path: path.stat().st_mtime)


def unpack_binaries(wheel, folder):
    """Unpacks the wheel, and returns the paths of its programs and libraries."""
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
    files = filter(lambda path: path.is_file(), folder.rglob("*"))
    return [path for path in files if path.read_bytes().startswith(b"\x7fELF")]


def check_needs_only_ubuntu_22_04(binaries):
    """Searches whole files for versions, because auditwheel cannot see the embedded GPU query."""
    bundled = {path.name for path in binaries}
    for path in binaries:
        versions = re.findall(rb"\0(GLIBC|GLIBCXX|CXXABI)_([\d.]+)(?=\0)", path.read_bytes())
        for library, version in versions:
            assert tuple(map(int, version.split(b"."))) <= NEWEST_VERSIONS[library.decode()], path
        dynamic = subprocess.check_output(["readelf", "--dynamic", path], text=True)
        needed = set(re.findall(r"\(NEEDED\).*\[(.+)\]", dynamic))
        assert versions or "libc.so.6" not in needed, path
        assert not [name for name in needed - bundled if not re.fullmatch(SYSTEM_LIBRARY, name)]


def python_prefix(version, architecture=""):
    """Returns the folder into which scripts/test has installed that version of Python."""
    return Path(os.environ[f"FEDAGG_{architecture}PYTHON_{version.replace('.', '_')}"])


def check_runs_a_flower_app(python, folder, **options):
    """`python` is the command of an interpreter that has fedagg and Flower."""
    app = legacy_app(folder / "app")
    with Federation(folder) as federation:
        server = federation.serve(f"--flower-app={app}", "--min-clients=2")
        command = [*python, "-m", "fedagg.flower", app, f"--server={server.address}"]
        sites = [
            federation.enter_context(
                running(*command, f"--node-config=partition-id={i}", **options)
            )
            for i in range(2)
        ]
        assert [site.wait(5 * DEADLINE) for site in sites] == [0, 0]
        assert server.wait() == 0
    assert server.model()[0] == pytest.approx([10 + LEGACY_GAIN] * 3)
