"""Runs a server and six clients through seeded kills, freezes and cut links, and checks the result.

Exits 1 on a violation or if too few rounds committed, and 2 if the soak could not run.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import checker
import numpy as np
from network import SHAPING
from safetensors.numpy import save_file
from workload import MODEL_VALUES

HERE = Path(__file__).resolve().parent

# The driver is the first process of a PID namespace, so the kernel ends all other processes when
# the driver ends. The driver itself is killed when this process ends.
ISOLATED = [
    *("setpriv", "--pdeathsig=KILL", "unshare"),
    *(() if os.geteuid() == 0 else ("--map-root-user",)),
    *("--net", "--pid", "--mount-proc", "--kill-child"),
]
ENVIRONMENT = os.environ | {
    "FLWR_TELEMETRY_ENABLED": "0",
    "OPENBLAS_NUM_THREADS": "1",  # The driver forks, so it must have no threads.
    "PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin",
    "no_grpc_proxy": "*",
}


def why_no_namespaces() -> str | None:
    """Returns why this user cannot create the soak's namespaces and links, or None if they can."""
    script = "ip link add name one type bridge && ip link add name two type veth"
    command = [*ISOLATED, "sh", "-c", f"{script} && tc qdisc add dev two {SHAPING}"]
    try:
        result = subprocess.run(command, capture_output=True, text=True, env=ENVIRONMENT)
    except OSError as error:
        return str(error)
    return result.stderr.strip() if result.returncode else None


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/run faults", description=__doc__)
    add = parser.add_argument
    add("--fedagg", type=Path, default=HERE.parents[1] / "build/bin/fedagg", help="the program")
    add("--faults", type=int, default=1000, help="how many (default: 1000)")
    add("--seed", type=int, default=0, help="of the schedule (default: 0)")
    add("--rule", choices=("fedavg", "median"), default="fedavg")
    add("--slack", type=float, default=0.5, help="seconds that a deadline may be late (0.5)")
    add("--out", type=Path, help="a new folder for the records; else they are kept only on failure")
    add("server_flags", nargs="*", help="more flags for the server, after --")
    arguments = parser.parse_args()
    if arguments.faults < 1:
        parser.error("--faults must be at least 1")
    if arguments.out and arguments.out.exists():
        parser.error(f"{arguments.out} exists")
    return arguments


def prepare(folder: Path, arguments: argparse.Namespace) -> None:
    (folder / "run/checkpoints").mkdir(parents=True)  # The driver watches it from the start.
    (folder / "clients").mkdir()
    save_file({"0": np.zeros(MODEL_VALUES, np.float32)}, folder / "initial.safetensors")
    (folder / "settings.json").write_text(json.dumps(vars(arguments), default=os.path.abspath))


def main() -> int:
    arguments = parse_arguments()
    if reason := why_no_namespaces():
        print(f"cannot make network namespaces: {reason}", file=sys.stderr)
        return 2
    folder = Path(arguments.out or tempfile.mkdtemp(prefix="fedagg-faults-")).resolve()
    prepare(folder, arguments)
    print(f"the records are in {folder}", file=sys.stderr)
    command = [*ISOLATED, sys.executable, str(HERE / "driver.py"), str(folder)]
    if subprocess.run(command, env=ENVIRONMENT).returncode != 0:
        return 2
    status = checker.main(folder)
    if status == 0 and not arguments.out:
        shutil.rmtree(folder)
    return status


if __name__ == "__main__":
    sys.exit(main())
