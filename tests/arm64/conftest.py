"""scripts/test arm64 makes the builds, and names their libraries in FEDAGG_SYSROOT."""

import os

import pytest


@pytest.fixture
def qemu():
    """A core without SVE, as in a Jetson or a Raspberry Pi."""
    return ["qemu-aarch64", "-cpu", "cortex-a76", "-L", os.environ["FEDAGG_SYSROOT"]]
