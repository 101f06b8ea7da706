"""FedAvg on Fashion-MNIST as NIID-Bench runs it, through the real server.

Exits 1 unless the best accuracy on the test set is within a point of Flower's reproduction.
"""

import argparse
import json
import multiprocessing
import re
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import torch
from party import Examples, Party, dirichlet_owners, network

import fedagg

PARTIES, ROUNDS, EPOCHS = 10, 50, 10
PUBLISHED_PERCENT = 88.09


def run_party(address: str, index: int, seed: int) -> None:
    torch.set_num_threads(1)
    # The momentum of dead units decays to denormal values, which are slow to add.
    torch.set_flush_denormal(True)
    torch.manual_seed(seed * PARTIES + index)
    train, test = Examples.read("train"), Examples.read("t10k")
    own = np.flatnonzero(dirichlet_owners(train.labels, PARTIES, seed) == index)
    # Each test image is scored by exactly one party, so the parties' mean is the test accuracy.
    scored = np.arange(index, len(test.labels), PARTIES)
    party = Party(network(), train.tensors(own), test.tensors(scored))
    fedagg.start_client(address, party, name=f"party-{index}")


def federate(program: Path, folder: Path, seed: int) -> None:
    command = [str(program), "serve", "--listen=127.0.0.1:0", f"--out={folder / 'run'}"]
    command += [f"--rounds={ROUNDS}", f"--min-clients={PARTIES}", f"--quorum={PARTIES}"]
    command += [f"--fit-config=epochs={EPOCHS}", "--round-timeout=1h", "--deterministic"]
    with ExitStack() as stack:
        log = stack.enter_context((folder / "log").open("w+"))
        server = stack.enter_context(subprocess.Popen(command, stderr=log))
        stack.callback(server.kill)
        while not (found := re.search(r"listening on (\S+)\n", (folder / "log").read_text())):
            if server.poll() is not None:
                break
            time.sleep(0.05)
        for index in range(PARTIES if found else 0):
            arguments = (found and found[1], index, seed)
            multiprocessing.Process(target=run_party, args=arguments, daemon=True).start()
        if server.wait() != 0:
            raise RuntimeError((folder / "log").read_text())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fedagg", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        federate(arguments.fedagg, Path(folder), arguments.seed)
        lines = Path(folder, "run/rounds.jsonl").read_text().splitlines()
    percent = {r["round"]: 100 * r["metrics"]["accuracy"] for r in map(json.loads, lines)}
    best = max(percent, key=percent.__getitem__)
    print(f"best {percent[best]:.2f}% in round {best}, last {percent[ROUNDS]:.2f}%")
    met = abs(percent[best] - PUBLISHED_PERCENT) <= 1
    print(f"within a point of {PUBLISHED_PERCENT}%: {'met' if met else 'MISSED'}")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
