"""Runs as many of the suites beyond the everyday ones as fit in the given number of seconds.

Suites whose files have changed go first. After that, the suites that have waited longest go first.
The commit and the time of each suite's last pass are kept in $FEDAGG_CACHE/passes.
"""

import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


@dataclass(frozen=True)
class Suite:
    name: str
    minutes: int  # The most that it takes with cold caches.
    paths: str  # Git pathspecs for the files that this suite checks and the everyday suites do not.


BUILD = "CMakeLists.txt */CMakeLists.txt CMakePresets.json cmake"
WHEELS = "pyproject.toml scripts/package scripts/lib/wheels.sh tests/e2e/wheels.py"
SIMD = "core/backend/cpu core/compress"
PARSERS = (
    "core/tensor core/compress core/model_files core/yaml proto server/flower_app server/store"
)
SUITES = (
    Suite("faults", 3, "core/io server/store server/runtime bench/faults tests/faults"),
    Suite("mqtt", 10, "*mqtt* core/net server/config server/transport/native client/sdk"),
    Suite("privacy", 8, "*priva* *secure* core/crypto server/store"),
    Suite("browser", 3, "server/status server/http tests/browser"),
    Suite("proxy", 2, "server/transport/grpc client/sdk tests/proxy"),
    Suite("cuda12", 3, "cuda"),
    Suite("arm64", 23, f"{BUILD} {WHEELS} {SIMD} client scripts/lib/edge.sh tests/arm64"),
    Suite("fuzz", 6, f"{PARSERS} tests/fuzz"),
    Suite("python", 14, "python core/aggregate core/update tests/python"),
    Suite("simulation", 14, "python server/runtime server/simulation tests/simulation"),
    Suite("frameworks", 20, "python examples docs/tutorial.md tests/e2e/sites tests/examples"),
    Suite("flower-apps", 22, "*flower* proto/fleet server/transport/supernode"),
    Suite("package", 27, f"{BUILD} {WHEELS} packaging tests/package"),
    Suite("kubernetes", 22, "experiment packaging/helm tests/deploy"),
    Suite("image", 22, "docker .dockerignore scripts/package tests/deploy"),
    Suite("conda", 16, f"{BUILD} proto server/transport/grpc scripts/lib/conda.sh"),
    Suite("sanitizers", 45, "core/concurrency server/runtime server/transport client/sdk"),
)


def git(*arguments: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True, text=True)


def is_touched(suite: Suite, record: Path) -> bool:
    """Whether the suite's files changed since its last pass, or else in the last day of commits."""
    if record.exists():
        return (
            git("diff", "--quiet", record.read_text(), "--", *suite.paths.split()).returncode != 0
        )
    newest = int(git("log", "-1", "--format=%ct").stdout)
    since = f"--max-age={newest - 24 * 3600}"
    return git("rev-list", since, "HEAD", "--", *suite.paths.split()).stdout != ""


def in_order(passes: Path) -> list[Suite]:
    # A new machine has no record of passes. The number of commits then decides which suite starts,
    # so that the same suites are not always last.
    start = int(git("rev-list", "--count", "HEAD").stdout) % len(SUITES)

    def priority(suite: Suite) -> tuple[bool, float]:
        record = passes / suite.name
        return not is_touched(suite, record), record.stat().st_mtime if record.exists() else 0

    return sorted(SUITES[start:] + SUITES[:start], key=priority)


def main() -> int:
    deadline = time.monotonic() + float(sys.argv[1])
    passes = Path(os.environ["FEDAGG_CACHE"]) / "passes"
    passes.mkdir(parents=True, exist_ok=True)
    failed, skipped = [], []
    for suite in in_order(passes):
        if time.monotonic() + 60 * suite.minutes > deadline:
            skipped.append(suite.name)
        elif subprocess.run([ROOT / "scripts/test", suite.name]).returncode == 0:
            (passes / suite.name).write_text(git("rev-parse", "HEAD").stdout.strip())
        else:
            failed.append(suite.name)
    if failed:
        print("==> Failed suites:", *failed)
    print("==> Suites skipped for lack of time:", *(skipped or ["none"]))
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
