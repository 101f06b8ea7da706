"""A site that fits a line to its own points: line_client.py SERVER NAME CERTIFICATES."""

import json
import os
import platform
import sys
from pathlib import Path
from typing import Any

import numpy as np

import fedagg

Arrays = list[Any]


class Line:
    def __init__(self) -> None:
        self.inputs = np.stack([np.linspace(-1, 1, 50), np.ones(50)], axis=1)
        self.targets = self.inputs @ [3, 1]

    def get_parameters(self, config: object) -> Arrays:
        return [np.zeros(2, np.float32)]

    def fit(self, parameters: Arrays, config: object) -> tuple[Arrays, int, dict[str, float]]:
        weights = parameters[0]
        for _ in range(10):
            weights = weights - 0.5 * self.inputs.T @ (self.inputs @ weights - self.targets) / 50
        return [weights.astype(np.float32)], 50, {}


def main(server: str, name: str, certificates: str) -> None:
    fedagg.start_client(
        server,
        Line(),
        ca=f"{certificates}/ca.pem",
        certificate=f"{certificates}/clients/{name}.pem",
        key=f"{certificates}/clients/{name}.key",
    )
    mapped = {line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
    report = {
        "python": platform.python_version(),
        "libc": os.confstr("CS_GNU_LIBC_VERSION"),
        "grpc": [path for path in mapped if "/libgrpc" in path],
    }
    print(json.dumps(report))


if __name__ == "__main__":
    main(*sys.argv[1:])
