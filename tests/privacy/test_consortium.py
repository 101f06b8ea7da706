"""Follows the consortium of docs/privacy.md, with loopback in place of the network."""

import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack

from harness import DEADLINE, FEDAGG, ROOT, RunFolder, fedagg, free_port, running

PAGE = (ROOT / "docs/privacy.md").read_text().split("\n## ")[1]


def commands(port):
    for block in re.findall(r"```sh\n(.*?)```", PAGE, re.S):
        text = re.sub(r"\S+:8080", f"127.0.0.1:{port}", block.replace("\\\n", ""))
        yield from (shlex.split(line)[1:] for line in text.splitlines())


def train(server, sites):
    with ExitStack() as stack:
        processes = [stack.enter_context(running(FEDAGG, *words)) for words in (server, *sites)]
        assert [process.wait(DEADLINE) for process in processes] == [0] * 4


def test_three_sites_go_through_both_features_and_an_audit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    certs, secure, *sites, calculate, private, verify = commands(free_port())
    assert fedagg(*certs).returncode == 0
    script = re.search(r"```python\n(.*?)```", PAGE, re.S)[1]
    subprocess.run([sys.executable, "-c", script], check=True)
    for file in (tmp_path / "certs/ca.pem", *tmp_path.glob("certs/clients/*")):
        shutil.copy(file, tmp_path)

    train(secure, sites)
    assert RunFolder(tmp_path / "run1").rounds()[-1]["metrics"]["accuracy"] > 0.83

    assert "noise multiplier 1.34" in fedagg(*calculate).stdout
    train([*private, "--evaluate-every=5"], sites)
    last = RunFolder(tmp_path / "run2").rounds()[-1]
    assert 7.99 < last["privacy"]["epsilon"] <= 8
    assert last["metrics"]["accuracy"] < 0.5
    assert fedagg(*verify).returncode == 0
