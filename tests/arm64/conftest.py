"""`scripts/test arm64` makes the builds, and sets FEDAGG_SYSROOT to the root of their libraries."""

import os

import pytest


@pytest.fixture
def qemu():
    """The command that emulates an Arm core without SVE, as in a Jetson or a Raspberry Pi."""
    return ["qemu-aarch64", "-cpu", "cortex-a76", "-L", os.environ["FEDAGG_SYSROOT"]]
