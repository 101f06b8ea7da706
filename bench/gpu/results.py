"""The three files that a run leaves: summary.txt, summary.md and logs.tar.gz."""

import importlib.metadata
import shutil
import tarfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bundle import FailedError, Stage
from tables import table

QUICK_NOTE = "**This was a `--quick` run. Its figures only show that each stage runs.**\n"


def _driver_version(stage: Stage) -> str:
    command = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    with suppress(FailedError, OSError, IndexError):
        return stage.run("driver.txt", command).split()[0]
    return "unknown"


def _pytorch_version() -> str:
    with suppress(importlib.metadata.PackageNotFoundError):
        return importlib.metadata.version("torch")
    return "not installed"


def describe_machine(stage: Stage, probe: Mapping[str, Any]) -> str:
    """Returns a Markdown table. `probe` is the output of `fedagg probe --json`."""
    cpu = f"{probe.get('cpu_model', 'unknown')}, {probe.get('cpu_cores', 'unknown')} cores"
    row = [probe["gpu_name"], _driver_version(stage), cpu, _pytorch_version()]
    return table(["GPU", "Driver", "CPU", "PyTorch"], [row])


@dataclass
class Results:
    out: Path
    logs: Path
    sections: list[str] = field(default_factory=list)  # Markdown for summary.md.
    verdicts: list[str] = field(default_factory=list)  # A line for each stage that has ended.

    def add(self, name: str, verdict: str, seconds: float) -> None:
        self.verdicts.append(f"{name:<18}{seconds:4.0f} s  {verdict}")

    def save(self) -> None:
        """Rewrites the files. Call it after each stage, so that a killed run keeps its logs."""
        for name, parts in (("summary.txt", [*self.verdicts, ""]), ("summary.md", self.sections)):
            (self.logs / name).write_text("\n".join(parts))
            shutil.copy(self.logs / name, self.out)
        partial = self.out / "logs.tar.gz.partial"
        with tarfile.open(partial, "w:gz", compresslevel=3) as archive:
            archive.add(self.logs, "logs")
        partial.replace(self.out / "logs.tar.gz")
