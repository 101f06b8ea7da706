"""Checks the machine code that nvcc generated for the kernels in the CUDA module."""

import os
import re
import subprocess
import sysconfig
from collections import Counter
from pathlib import Path

import pytest
from harness import REAL_MODULE

TOOLS = Path(sysconfig.get_path("purelib"), "nvidia/cu13/bin")
INSTRUCTION = re.compile(r"/\*([0-9a-f]{4,})\*/\s+(?:@!?U?P\w+ )?([\w.]+)([^;]*);")
FLOAT64 = ("DFMA", "DADD", "DMUL", "DSETP", "F2F.F64", "F2F.F32.F64")


def cuobjdump(*flags):
    if not REAL_MODULE.exists():
        pytest.skip("built without the CUDA module")
    environment = {**os.environ, "PATH": f"{TOOLS}:{os.environ['PATH']}"}
    return subprocess.check_output(["cuobjdump", *flags, REAL_MODULE], text=True, env=environment)


# sm_86 is the code for the A10 and the L4. sm_90 is the code for the H100.
@pytest.fixture(scope="module", params=["sm_86", "sm_90"])
def kernels(request):
    """Maps each kernel's mangled name to its instructions: (address, operation, operands)."""
    _, *parts = re.split(r"Function : (\S+)", cuobjdump("-sass", "-arch", request.param))
    return {
        name: [(int(at, 16), operation, rest) for at, operation, rest in INSTRUCTION.findall(code)]
        for name, code in zip(parts[::2], parts[1::2], strict=True)
    }


def named(kernels, pattern):
    found = [code for name, code in kernels.items() if re.search(pattern, name)]
    assert found, pattern
    return found


def count(code, *prefixes):
    return sum(operation.startswith(prefixes) for _, operation, _ in code)


def loops(code):
    """Yields each loop: the instructions between a backward branch and its target."""
    for end, operation, operands in code:
        if operation.startswith("BRA") and (start := int(operands.split()[-1], 16)) < end:
            yield [instruction for instruction in code if start <= instruction[0] <= end]


def test_no_kernel_uses_local_memory_on_any_card():
    usage = Counter(re.findall(r"STACK:(\d+) SHARED:\d+ LOCAL:(\d+)", cuobjdump("-res-usage")))
    assert usage.keys() == {("0", "0")}


@pytest.mark.parametrize(
    "kernel",
    ["Accumulate", "Combine", "Gram", "LongColumns", "Mix", "Norms", "Search", "ShortColumns"],
)
def test_rows_are_loaded_16_bytes_at_a_time(kernels, kernel):
    for code in named(kernels, rf"\d{kernel}Kernel"):
        assert count(code, "LDG.E.128") > 0


def test_the_grams_inner_loops_are_float32_multiplications(kernels):
    for code in named(kernels, r"GramKernelI(f|6__half|13__nv_bfloat16)fE"):
        multiplying = [loop for loop in loops(code) if count(loop, "FFMA") > 0]
        inner = [loop for loop in multiplying if count(loop, "BAR") == 0]
        assert len(inner) == 3  # Two loops are for triangles, and one is for a square.
        for loop in inner:
            assert count(loop, *FLOAT64) == 0
            assert count(loop, "LDS") == count(loop, "LDS.128")
            assert count(loop, "FFMA") > 0.75 * len(loop)


def test_16_bit_values_are_compared_in_pairs(kernels):
    for code in named(kernels, r"ColumnsKernelI\w*Pair"):
        assert count(code, "HMNMX2") > 30
        assert count(code, "FMNMX") == 0
