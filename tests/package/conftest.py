import os

import pytest
from harness import run_to_the_end


class CleanRoot:
    """A copy of a minimal Debian root. Its processes see none of this machine's files."""

    def __init__(self, path):
        self.path = path
        run_to_the_end("cp", "-a", os.environ["FEDAGG_DEBIAN_ROOT"], path)
        self.sh("apt-get update -qq")

    def give(self, *sources, to="opt"):
        (self.path / to).mkdir(exist_ok=True)
        run_to_the_end("cp", "-rL", *sources, self.path / to)

    def sh(self, script):
        enter = ["unshare", "--pid", "--kill-child", "--mount-proc", f"--root={self.path}"]
        env = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "DEBIAN_FRONTEND": "noninteractive"}
        return run_to_the_end(*enter, "bash", "-ec", script, env=env)

    def install(self, packages):
        self.sh(f"apt-get install -qq --no-install-recommends {packages} >/dev/null")


@pytest.fixture
def root(tmp_path):
    yield CleanRoot(tmp_path / "root")
    run_to_the_end("rm", "-rf", tmp_path / "root")
