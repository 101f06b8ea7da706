"""The stage `python`: the packed Python package, with real PyTorch and CuPy arrays on the card."""

import importlib.machinery
import importlib.util
import json
import os
import re
import sys
from pathlib import Path

from bundle import ROOT, Finished, SkippedError, Stage, environment
from tables import milliseconds, table

SITE = ROOT / "python"
LIBRARIES = {"torch": "PyTorch", "cupy": "CuPy"}
PYTEST_FOUND_NO_TESTS = 5


def _check_host() -> list[str]:
    """Returns the array libraries that the host has, or skips the stage."""
    extensions = [path.name.removeprefix("_native") for path in SITE.glob("fedagg/_native.*.so")]
    if not extensions:
        raise SkippedError("the bundle was made without the Python package")
    if not set(extensions) & set(importlib.machinery.EXTENSION_SUFFIXES):
        version = f"{sys.version_info.major}.{sys.version_info.minor}"
        raise SkippedError(
            f"the extension is for {extensions[0].split('.')[1]}, and this is Python {version}; "
            f"name another in PYTHON, or make the bundle with --python {version}"
        )
    libraries = [name for name in LIBRARIES if importlib.util.find_spec(name)]
    if not libraries:
        raise SkippedError("neither PyTorch nor CuPy is installed")
    return libraries


def _environment() -> dict[str, str]:
    path = os.pathsep.join(filter(None, [str(SITE), os.environ.get("PYTHONPATH")]))
    return environment() | {
        "PYTHONPATH": path,
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONUNBUFFERED": "1",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }


def _run_tests(stage: Stage) -> Finished:
    """Runs pytest without any configuration, because the bundle may be inside another project."""
    command = [sys.executable, "-m", "pytest", "-c", os.devnull, f"--rootdir={SITE}"]
    command += ["--noconftest", "-p", "no:cacheprovider", "-ra", "--tb=short", "--durations=5"]
    finished = stage.attempt(
        "pytest.log", [*command, str(SITE / "test_real_gpu.py")], _environment()
    )
    for line in re.findall(r"^(?:FAILED|ERROR) .*", finished.output, re.M)[:10]:
        print(line)
    return finished


def _time_state_dicts(stage: Stage, library: str) -> Finished:
    script = str(Path(__file__).with_name("time_state_dicts.py"))
    command = [sys.executable, script, library, stage.first_device, *["--width=1"] * stage.quick]
    return stage.attempt(f"state-dicts-{library}.log", command, _environment())


def _publish_times(stage: Stage, timed: dict[str, Finished]) -> None:
    rows = [
        [
            LIBRARIES[library],
            f"`{line['rule']}`",
            f"`{line['call']}`",
            milliseconds(line["state_dict"]),
            milliseconds(line["one_tensor"]),
            f"{line['state_dict'] / line['one_tensor']:.2f}",
        ]
        for library, finished in timed.items()
        for line in map(json.loads, finished.output.splitlines())
    ]
    if rows:
        header = ["Arrays", "Rule", "Call", "`state_dict` ms", "One tensor ms", "Ratio"]
        stage.publish(
            "### From Python\n\n32 updates on the GPU, with ResNet-18's tensors and with the same "
            f"floats in one tensor. The `Aggregator` is reused.\n\n{table(header, rows)}"
        )


def _count_tests(tests: Finished | None) -> str:
    if tests is None:
        raise SkippedError("pytest is not installed, so no test ran")
    counts = tests.output.strip().splitlines()[-1].strip("= ").rpartition(" in ")[0]
    if not re.search(r"\d+ passed", counts):
        raise SkippedError(f"no test ran ({counts}); see {tests.log}")
    return counts


def python_package(stage: Stage) -> str:
    libraries = _check_host()
    tests = _run_tests(stage) if importlib.util.find_spec("pytest") else None
    timed = {library: _time_state_dicts(stage, library) for library in libraries}
    _publish_times(stage, timed)
    if tests is not None and tests.status != PYTEST_FOUND_NO_TESTS:
        tests.checked_output()
    for finished in timed.values():
        finished.checked_output()
    return _count_tests(tests)
