"""Running the bundle's programs, each stage within its share of the eight minutes."""

import os
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
FEDAGG = str(ROOT / "bin/fedagg")
CONFORMANCE = str(ROOT / "bin/conformance_tests")


class FailedError(Exception):
    pass


class SkippedError(Exception):
    pass


def environment() -> dict[str, str]:
    """The bundle's libraries come first. NVIDIA's may be beside PyTorch, or in a toolkit."""
    from_pip = [folder for entry in sys.path for folder in Path(entry).glob("nvidia/*/lib")]
    toolkits = [Path(sys.prefix, "lib"), Path("/usr/local/cuda/lib64")]
    with_cublas = [folder for folder in toolkits if any(folder.glob("libcublas.so.*"))]
    folders = [ROOT / "lib", os.environ.get("LD_LIBRARY_PATH"), *from_pip, *with_cublas]
    return {**os.environ, "LD_LIBRARY_PATH": ":".join(str(folder) for folder in folders if folder)}


@dataclass(frozen=True)
class Stage:
    results: Path
    devices: str
    quick: bool
    deadline: float

    def run(self, log: str, command: Sequence[str], env: Mapping[str, str] | None = None) -> str:
        """Returns what it printed. That, and its errors, are kept in the file `log`."""
        path = self.results / log
        try:
            done = subprocess.run(
                command,
                env=env or environment(),
                capture_output=True,
                timeout=max(self.deadline - time.monotonic(), 0),
                check=False,
            )
        except subprocess.TimeoutExpired as late:
            path.write_bytes((late.stdout or b"") + (late.stderr or b""))
            raise FailedError(f"it ran out of time; see {path}") from None
        path.write_bytes(done.stdout + done.stderr)
        if done.returncode != 0:
            lines = (done.stdout + done.stderr).decode(errors="replace").strip().splitlines()
            raise FailedError(f"{lines[-1] if lines else done.returncode}; see {path}")
        return done.stdout.decode(errors="replace")
