"""Describes a site to the server: its hardware, and its node configuration."""

import importlib
import logging
import math
import os
import platform
import re
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

_ALWAYS_REPORTED = ("name", "partition-id", "num-partitions")
_SECRET_KEY = re.compile(r"token(?!s)|secret|passw|pwd|credential|auth|key|\bpin\b", re.IGNORECASE)
_LABEL = re.compile(r"(?!.*[^\W_]{20})[\w .,+-]{0,64}")


def node_properties(node_config: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the entries whose keys the server's flags name. Any other entry may be a secret.

    `settings` are those of the server's request.
    """
    keys = (*_ALWAYS_REPORTED, *settings.get("node_keys", "").splitlines())
    properties = {key: node_config[key] for key in keys if key in node_config}
    for key in [key for key, value in properties.items() if _looks_secret(key, value)]:
        message = "the server asks for %r, but it may be a secret, so it is not reported"
        logging.getLogger("fedagg").warning(message, key)
        del properties[key]
    return properties


def _looks_secret(key: str, value: Any) -> bool:
    """A server must not get a credential by asking for it, so a text must be a short label."""
    if _SECRET_KEY.search(key):
        return True
    if not isinstance(value, str):
        return not isinstance(value, int | float)  # A list may hold any text.
    if key == "name":
        return "://" in value
    return "token" in key.lower() or not _LABEL.fullmatch(value)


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
