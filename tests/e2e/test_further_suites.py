"""The order in which CI runs the suites, checked with a stand-in for scripts/test."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SCRIPT = "scripts/lib/further_suites.py"
SUITES = runpy.run_path(str(ROOT / SCRIPT))["SUITES"]
NAMES = [suite.name for suite in SUITES]


class Repository:
    def __init__(self, path):
        self.path = path
        (path / "scripts/lib").mkdir(parents=True)
        shutil.copy(ROOT / SCRIPT, path / SCRIPT)
        (path / "scripts/test").write_text('#!/bin/sh\necho "ran $1"\n[ "$1" != "$FAILING" ]\n')
        (path / "scripts/test").chmod(0o755)
        self.git("init")
        self.commit("README.md")

    def git(self, *arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        subprocess.run(["git", *identity, *arguments], cwd=self.path, check=True)

    def commit(self, name):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_text("changed")
        self.git("add", name)
        self.git("commit", "-m", name)

    def run(self, minutes=100, failing=""):
        """Returns the suites that ran, the last line and the exit status."""
        environment = os.environ | {"FEDAGG_CACHE": str(self.path / "cache"), "FAILING": failing}
        command = [sys.executable, self.path / SCRIPT, str(60 * minutes)]
        run = subprocess.run(command, env=environment, capture_output=True, text=True)
        return re.findall(r"ran (\S+)", run.stdout), run.stdout.splitlines()[-1], run.returncode


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path)


def test_every_further_suite_is_listed_with_paths_that_exist():
    listed = re.search(r"ALL=\(\n(.*?)\n\)", (ROOT / "scripts/test").read_text(), re.DOTALL)[1]
    assert sorted(listed.split()[1:]) == sorted(NAMES)
    for path in {path for suite in SUITES for path in suite.paths.split()}:
        assert (ROOT / path).exists() or any(ROOT.glob(f"*/{path}")), path


@pytest.mark.parametrize("has_records", [False, True])
def test_a_suite_that_the_change_touches_goes_first(repository, has_records):
    if has_records:
        repository.run()
    repository.commit("docker/Dockerfile")
    ran, last_line, status = repository.run()
    assert ran[0] == "image"
    assert sorted(ran) == sorted(NAMES)
    assert (last_line, status) == ("==> Suites skipped for lack of time: none", 0)


def test_skipped_suites_are_listed_last_and_go_first_the_next_time(repository):
    _, last_line, status = repository.run(minutes=21)
    skipped = last_line.split(":")[1].split()
    longest = ["arm64", "flower-apps", "image", "kubernetes", "package", "sanitizers"]
    assert (sorted(skipped), status) == (longest, 0)
    assert repository.run()[0][: len(longest)] == skipped


def test_a_failed_suite_fails_the_run_and_goes_first_the_next_time(repository):
    assert repository.run(failing="fuzz")[2] == 1
    assert repository.run()[0][0] == "fuzz"
