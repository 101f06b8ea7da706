"""Describes a site to the server: its hardware, and its node configuration."""

import importlib
import math
import os
import platform
import re
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

_SECRET_KEY = re.compile(r"token(?!s)|secret|passw|pwd|credential|auth|key|\bpin\b", re.IGNORECASE)
_LABEL = re.compile(r"(?!.*[^\W_]{20})[\w .,+-]{0,64}")


def shareable(node_config: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the entries that are clearly not secrets, because the server shows properties.

    A text must be a short label. That leaves out paths, URLs, connection strings and most tokens.
    """
    return {
        key: value
        for key, value in node_config.items()
        if not _SECRET_KEY.search(key)
        and (not isinstance(value, str) or key == "name" or _LABEL.fullmatch(value))
        and not (isinstance(value, str) and "token" in key.lower())
    }


def hardware() -> dict[str, Any]:
    """Uses fedagg's probe if the site has fedagg. Otherwise it reports the most important keys."""
    with suppress(ImportError, AttributeError):
        return dict(importlib.import_module("fedagg").hardware_properties())
    return {"cpu_arch": platform.machine(), **_cores(), **_memory(), **_gpu()}


def _cores() -> dict[str, Any]:
    cores = os.cpu_count() or 1
    with suppress(AttributeError):
        cores = len(os.sched_getaffinity(0))
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        return {"cpu_cores": min(cores, math.ceil(quota / period)), "cpu_limit": quota / period}
    return {"cpu_cores": cores}


def _memory() -> dict[str, int]:
    try:
        total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, OSError, ValueError):
        return {}
    with suppress(OSError, ValueError):
        limit = int(Path("/sys/fs/cgroup/memory.max").read_text())
        return {"ram_bytes": min(total, limit), "ram_limit_bytes": limit}
    return {"ram_bytes": total}


def _gpu() -> dict[str, Any]:
    """Describes the GPU that has the most free memory."""
    command = ["nvidia-smi", "--query-gpu=memory.free,memory.total,name"]
    command.append("--format=csv,noheader,nounits")
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        command.append(f"--id={visible}")
    with suppress(OSError, ValueError, subprocess.SubprocessError):
        listed = subprocess.run(command, capture_output=True, text=True, timeout=20, check=True)
        rows = [line.split(",", 2) for line in listed.stdout.splitlines()]
        free, total, name = max((int(free), int(total), name) for free, total, name in rows)
        return {
            "gpu_count": len(rows),
            "gpu_name": name.strip(),
            "vram_total_bytes": total << 20,
            "vram_free_bytes": free << 20,
        }
    return {}
