"""Follows docs/tutorial.md, with three folders on loopback in place of the three machines.

The test takes the page's files, commands and expected output in order. It changes only host names
and ports. It skips the installation, which the `package` suite tests.
"""

import os
import re
import signal
from contextlib import ExitStack

import pytest
from harness import DEADLINE, FEDAGG, ROOT, RunFolder, free_port, running, wait_for

pytestmark = pytest.mark.frameworks

FOLDERS = {"the server": "server", "site A": "site-a", "site B": "site-b"}
# Between two local paths scp only calls cp, so the test does not need OpenSSH.
PRELUDE = 'scp() { cp "$@"; }\n'


class Terminal:
    """A block of shell commands that is running, with its standard output and error in one file."""

    def __init__(self, process, log):
        self._process, self._log = process, log

    def output(self):
        return self._log.read_text()

    def wait(self):
        return self._process.wait(DEADLINE)

    def press_ctrl_c(self):
        os.killpg(self._process.pid, signal.SIGINT)

    def expect(self, lines):
        """Waits until the output has each line. Numbers and the widths of columns may differ."""
        for line in lines.splitlines():
            words = (map(re.escape, re.split(r"\d+", word)) for word in line.split())
            self._wait_for(" +".join(r"\d+".join(parts) for parts in words))

    def _wait_for(self, pattern):
        wait_for(lambda: self._process.poll() is not None or re.search(pattern, self.output()))
        assert re.search(pattern, self.output())


class Tutorial(ExitStack):
    """Each method uses the page's next block of code. No process outlives this object."""

    def __init__(self, root):
        super().__init__()
        self._root = root
        for machine in FOLDERS:
            self.folder(machine).mkdir(parents=True)
        page = (ROOT / "docs/tutorial.md").read_text()
        substitutes = {
            "agg.example.org": "127.0.0.1",
            "0.0.0.0": "127.0.0.1",
            "site-a.example.org:": f"{root}/site-a/",
            "site-b.example.org:": f"{root}/site-b/",
            "8080": str(free_port()),
            "8081": str(free_port()),
        }
        pattern = "|".join(map(re.escape, substitutes))
        steps = re.sub(pattern, lambda match: substitutes[match[0]], page[page.index("\n## 2. ") :])
        self.blocks = re.findall(r"^```(\w*)\n(.*?)^```", steps, re.DOTALL | re.MULTILINE)

    def folder(self, machine):
        return self._root / FOLDERS[machine] / "fl"

    def write_file(self, machine):
        """The block's first line is a comment with the file's name."""
        text = self._next_block("python", "yaml")
        (self.folder(machine) / re.match(r"# (\S+)\n", text)[1]).write_text(text)

    def start(self):
        """The block's first line is a comment that names the machine."""
        script = self._next_block("sh")
        folder = self.folder(re.match(r"# On (.*)\n", script)[1])
        env = os.environ | {"PATH": f"{FEDAGG.parent}:{os.environ['PATH']}", "OMP_NUM_THREADS": "1"}
        log = self._root / f"terminal-{len(self.blocks)}"
        with log.open("w") as file:
            options = {"cwd": folder, "env": env, "stdout": file, "stderr": file}
            process = self.enter_context(running("bash", "-ec", PRELUDE + script, **options))
        self.callback(lambda: print(script, log.read_text(), sep=""))
        return Terminal(process, log)

    def run(self):
        terminal = self.start()
        assert terminal.wait() == 0
        return terminal

    def check_output(self, *terminals):
        lines = self._next_block("text")
        for terminal in terminals:
            terminal.expect(lines)

    def _next_block(self, *languages):
        language, text = self.blocks.pop(0)
        assert language in languages, f"the page and the test disagree about this block:\n{text}"
        return text


@pytest.fixture
def tutorial(tmp_path):
    with Tutorial(tmp_path) as tutorial:
        yield tutorial


def test_the_tutorial_works_as_written(tutorial):
    # Steps 2 and 3: write the client, try it on site A, and copy it to site B.
    tutorial.write_file("site A")
    tutorial.write_file("site A")
    tutorial.check_output(tutorial.run())
    first, second = RunFolder(tutorial.folder("site A") / "trial").rounds()
    assert second["loss"] < first["loss"]
    tutorial.run()

    # Step 4: each site gets its own key, and no other key.
    tutorial.check_output(tutorial.run())
    for site in ("site A", "site B"):
        assert [key.stem for key in tutorial.folder(site).rglob("*.key")] == [FOLDERS[site]]

    # Steps 5 and 6: start the run, and watch it.
    tutorial.write_file("the server")
    server = tutorial.start()
    tutorial.check_output(server)
    sites = [tutorial.start(), tutorial.start()]
    tutorial.check_output(server)
    tutorial.check_output(tutorial.run())
    assert [site.output() for site in sites] == ["", ""]

    # Step 7: stop the server, and resume the run with the same clients.
    server.press_ctrl_c()
    assert server.wait() == 1
    tutorial.check_output(server)
    tutorial.check_output(*sites)
    server = tutorial.start()
    tutorial.check_output(server)

    # Step 8: end the run, and load its model.
    tutorial.run()
    assert [terminal.wait() for terminal in (server, *sites)] == [0, 0, 0]
    tutorial.write_file("site A")
    prediction = tutorial.run()
    tutorial.check_output(prediction)
    assert tutorial.blocks == []

    attempts = RunFolder(tutorial.folder("the server") / "run1").rounds()
    rounds = [record for record in attempts if record["status"] == "ok"]
    assert [record["round"] for record in rounds] == list(range(1, len(rounds) + 1))
    assert all(record["accepted"] == ["site-a", "site-b"] for record in rounds)
    reported = rounds[-1]["evaluate"]["clients"]["site-a"]["metrics"]["accuracy"]
    assert reported > 0.7
    # One of the 1,000 images may be so close to a tie that the size of the batch decides.
    assert float(prediction.output().split()[-1]) == pytest.approx(reported, abs=1.5e-3)
