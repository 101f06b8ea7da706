"""Fashion-MNIST, from Debian's dataset-fashion-mnist or the folder in $FASHION_MNIST."""

import gzip
import os
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

FOLDER = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
Examples = tuple[NDArray[np.float32], NDArray[np.int64]]


def load(site: int = 0, sites: int = 1) -> tuple[Examples, Examples]:
    """One site's training and test examples: 28 x 28 images from 0 to 1, and their labels."""

    def part(name: str) -> Examples:
        images = _bytes(f"{name}-images-idx3-ubyte.gz")[16:].reshape(-1, 28, 28)
        labels = _bytes(f"{name}-labels-idx1-ubyte.gz")[8:]
        return np.divide(images[site::sites], 255, dtype=np.float32), labels[site::sites].astype(
            np.int64
        )

    return part("train"), part("t10k")


def _bytes(name: str) -> NDArray[np.uint8]:
    return np.frombuffer(gzip.decompress((FOLDER / name).read_bytes()), np.uint8)
