"""Runs the bundle's programs for a stage, within the stage's deadline, and keeps their logs."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
FEDAGG = str(ROOT / "bin/fedagg")
CONFORMANCE = str(ROOT / "bin/conformance_tests")
RESNET_18_SIZE = 11_689_512
QUICK_SIZE = 500


class FailedError(Exception):
    pass


class SkippedError(Exception):
    pass


def environment() -> dict[str, str]:
    """Returns the environment for the programs, with the bundle's libraries first in the path.

    It also adds NVIDIA's libraries, which may be installed beside PyTorch or in a CUDA Toolkit.
    """
    from_pip = [folder for entry in sys.path for folder in Path(entry).glob("nvidia/*/lib")]
    toolkits = [Path(sys.prefix, "lib"), Path("/usr/local/cuda/lib64")]
    with_cublas = [folder for folder in toolkits if any(folder.glob("libcublas.so.*"))]
    folders = [ROOT / "lib", os.environ.get("LD_LIBRARY_PATH"), *from_pip, *with_cublas]
    return {**os.environ, "LD_LIBRARY_PATH": ":".join(str(folder) for folder in folders if folder)}


def find_nvidia_tool(name: str) -> str:
    """Returns the program's path, or skips the stage."""
    if program := shutil.which(name) or shutil.which(name, path="/usr/local/cuda/bin"):
        return program
    raise SkippedError(f"{name} is not installed")


@dataclass(frozen=True)
class Job:
    log: str  # The name of the file for the program's standard output, followed by its errors.
    command: Sequence[str]
    env: Mapping[str, str] = field(default_factory=environment)


@dataclass(frozen=True)
class Finished:
    log: str
    status: int | None  # None if the program was still running at the deadline.
    output: str  # The standard output.
    text: str  # The whole log.

    def checked_output(self) -> str:
        """Fails the stage unless the program exited with status 0."""
        if self.status == 0:
            return self.output
        last_line = (self.text.strip().splitlines() or [f"exit status {self.status}"])[-1]
        reason = "it ran out of time" if self.status is None else last_line
        raise FailedError(f"{reason}; see {self.log}")

    def skip_if_refused(self, refusals: Sequence[str]) -> None:
        """Skips the stage if a line of the log contains one of the `refusals`."""
        for line in self.text.splitlines():
            if any(refusal.lower() in line.lower() for refusal in refusals):
                raise SkippedError(f"{line.strip('= ')}; see {self.log}")


@contextmanager
def _started(job: Job, path: Path) -> Iterator["subprocess.Popen[bytes]"]:
    """Starts the job. On exit, kills the program and its children, so that none keeps the GPU."""
    with path.open("wb") as log, tempfile.TemporaryFile() as errors:
        process = subprocess.Popen(
            job.command,
            env=job.env,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=errors,
            start_new_session=True,
        )
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            with suppress(subprocess.TimeoutExpired):  # A hung driver can keep a process alive.
                process.wait(1)
            errors.seek(0)
            shutil.copyfileobj(errors, log)


@dataclass(frozen=True)
class Stage:
    """What one stage needs to run its programs and to publish its results."""

    logs: Path
    devices: str
    quick: bool
    deadline: float  # On the clock of time.monotonic.
    sections: list[str] = field(default_factory=list)  # Markdown for summary.md.

    @property
    def first_device(self) -> str:
        return self.devices.split(",")[0]

    @property
    def size(self) -> int:
        """The number of values in an update of the main benchmarks."""
        return QUICK_SIZE if self.quick else RESNET_18_SIZE

    def publish(self, markdown: str) -> None:
        """Prints a section and adds it to summary.md, even if the stage fails later."""
        self.sections.append(markdown)
        print(markdown, flush=True)

    def run_all(self, jobs: Sequence[Job]) -> list[Finished]:
        """Runs the jobs at the same time. A job that fails does not stop the others."""
        ends = []
        with ExitStack() as stack:
            processes = [stack.enter_context(_started(job, self.logs / job.log)) for job in jobs]
            for job, process in zip(jobs, processes, strict=True):
                with suppress(subprocess.TimeoutExpired):
                    process.wait(max(self.deadline - time.monotonic(), 0))
                ends.append((process.returncode, (self.logs / job.log).read_text(errors="replace")))
        return [
            Finished(job.log, status, output, (self.logs / job.log).read_text(errors="replace"))
            for job, (status, output) in zip(jobs, ends, strict=True)
        ]

    def attempt(
        self, log: str, command: Sequence[str], env: Mapping[str, str] | None = None
    ) -> Finished:
        """Runs one program. The caller decides whether it has failed."""
        return self.run_all([Job(log, command, env or environment())])[0]

    def run(self, log: str, command: Sequence[str], env: Mapping[str, str] | None = None) -> str:
        """Returns the program's standard output, or fails the stage."""
        return self.attempt(log, command, env).checked_output()
