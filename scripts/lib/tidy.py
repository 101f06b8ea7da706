"""Runs clang-tidy on each of our source files, and skips a file that has passed unchanged.

A pass is remembered under a hash of the command, the configuration and every file that the unit
includes, with the checkout's own path taken out so that a fresh clone shares the results.
"""

import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TIDY = "clang-tidy-22"  # The first to skip system headers, which took most of the time.
# Compiler warnings are the build's business; clang has others, some about GCC's own headers.
CLANG_FLAGS = ("-Wno-unknown-warning-option", "-Wno-error")
# The path analyzer takes most of the time, and by default follows a function for 225,000 steps.
STEPS = os.environ.get("FEDAGG_ANALYZER_STEPS")
DEPTH_FLAGS = ("-Xclang", "-analyzer-config", "-Xclang", f"max-nodes={STEPS}") if STEPS else ()


@dataclass(frozen=True)
class Unit:
    source: Path
    compiler: str
    flags: tuple[str, ...]


def read_units(build: Path) -> list[Unit]:
    """Returns one unit for each source file. Kernels are checked as the simulator compiles them."""
    units: dict[Path, Unit] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source = Path(entry["file"])
        compiler, *words = shlex.split(entry["command"])
        if ROOT in source.parents and build not in source.parents:
            units.setdefault(source, Unit(source, compiler, tuple(words[: words.index("-o")])))
    return list(units.values())


@cache
def digest(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


@cache
def tidy_version() -> str:
    return subprocess.check_output([TIDY, "--version"], text=True).splitlines()[0]


def fingerprint(unit: Unit) -> str:
    rule = subprocess.check_output([unit.compiler, *unit.flags, "-M", unit.source], text=True)
    included = shlex.split(rule.replace("\\\n", " "))[1:]
    configurations = [str(folder / ".clang-tidy") for folder in unit.source.parents]
    files = [*included, *filter(os.path.exists, configurations)]
    parts = [tidy_version(), *DEPTH_FLAGS, *unit.flags, *map(digest, files)]
    return hashlib.sha256("\n".join(parts).replace(str(ROOT), "").encode()).hexdigest()


def check(unit: Unit, passes: Path) -> bool:
    stamp = passes / fingerprint(unit)
    if stamp.exists():
        return True
    command = [TIDY, "--quiet", str(unit.source), "--", *unit.flags, *CLANG_FLAGS, *DEPTH_FLAGS]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    if run.returncode == 0:
        stamp.touch()
    else:
        print(run.stdout or run.stderr, flush=True)
    return run.returncode == 0


def main() -> int:
    passes = Path(os.environ["FEDAGG_CACHE"]) / "tidy"
    passes.mkdir(parents=True, exist_ok=True)
    units = read_units(Path(sys.argv[1]).resolve())
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        clean = sum(pool.map(lambda unit: check(unit, passes), units))
    print(f"{clean} of {len(units)} files are clean")
    return 0 if units and clean == len(units) else 1


if __name__ == "__main__":
    sys.exit(main())
