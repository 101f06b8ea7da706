"""Loads Fashion-MNIST from Debian's dataset-fashion-mnist, or from the folder $FASHION_MNIST."""

import gzip
import os
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

FOLDER = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
Examples = tuple[NDArray[np.float32], NDArray[np.int64]]


def load(site: int = 0, sites: int = 1) -> tuple[Examples, Examples]:
    """Returns one site's training examples and test examples.

    Each is a pair: 28 x 28 images with values from 0 to 1, and their labels.
    """

    def part(name: str) -> Examples:
        images = _bytes(f"{name}-images-idx3-ubyte.gz")[16:].reshape(-1, 28, 28)
        labels = _bytes(f"{name}-labels-idx1-ubyte.gz")[8:]
        return np.divide(images[site::sites], 255, dtype=np.float32), labels[site::sites].astype(
            np.int64
        )

    return part("train"), part("t10k")


def _bytes(name: str) -> NDArray[np.uint8]:
    return np.frombuffer(gzip.decompress((FOLDER / name).read_bytes()), np.uint8)
