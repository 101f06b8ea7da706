"""Four clients that pretend to have different hardware.

Usage: mixed_fleet.py ADDRESS

A real client does not need `get_properties`: fedagg.start_client reports the machine's hardware.
"""

import signal
import sys
from concurrent.futures import ThreadPoolExecutor

from flower_client import Site
from flwr.common import Config, Properties

import fedagg

GIB = 1 << 30
FLEET: dict[str, Properties] = {
    "workstation": {"cpu_arch": "x86_64", "ram_bytes": 64 * GIB, "vram_free_bytes": 24 * GIB},
    "laptop": {"cpu_arch": "x86_64", "ram_bytes": 16 * GIB, "vram_free_bytes": 6 * GIB},
    "jetson": {"cpu_arch": "aarch64", "ram_bytes": 8 * GIB, "vram_free_bytes": 5 * GIB},
    "sensor": {"cpu_arch": "aarch64", "ram_bytes": GIB // 2, "vram_free_bytes": 0},
}


class Device(Site):
    def __init__(self, name: str) -> None:
        super().__init__(list(FLEET).index(name), len(FLEET))
        self.hardware = FLEET[name]

    def get_properties(self, config: Config) -> Properties:
        return self.hardware


def join(name: str) -> None:
    fedagg.start_client(sys.argv[1], Device(name), name=name)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Otherwise Ctrl-C would not stop the threads.
    with ThreadPoolExecutor(len(FLEET)) as threads:
        list(threads.map(join, FLEET))
