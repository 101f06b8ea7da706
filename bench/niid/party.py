"""A party of NIID-Bench (Li et al., arXiv 2102.02079): its share of the data, and its training."""

import gzip
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

DATA = Path("/usr/share/datasets/fashion-mnist")
Arrays = list[NDArray[Any]]


@dataclass(frozen=True)
class Examples:
    pixels: NDArray[np.uint8]
    labels: NDArray[np.uint8]

    @staticmethod
    def read(part: str) -> "Examples":
        def values(name: str, header: int) -> NDArray[np.uint8]:
            return np.frombuffer(gzip.decompress((DATA / name).read_bytes()), np.uint8, -1, header)

        pixels = values(f"{part}-images-idx3-ubyte.gz", 16).reshape(-1, 1, 28, 28)
        return Examples(pixels, values(f"{part}-labels-idx1-ubyte.gz", 8))

    def tensors(self, rows: NDArray[np.intp]) -> tuple[torch.Tensor, torch.Tensor]:
        return torch.tensor(self.pixels[rows]) / 255, torch.tensor(self.labels[rows]).long()


def dirichlet_owners(labels: NDArray[np.uint8], parties: int, seed: int) -> NDArray[np.intp]:
    """Returns the party that owns each example.

    Each class is divided by a draw from Dirichlet(0.5). As in the benchmark's code, a party gets no
    more examples once it holds an equal share of all the data.
    """
    random = np.random.default_rng(seed)
    owners = np.empty(len(labels), np.intp)
    held = np.zeros(parties, np.intp)
    for label in np.unique(labels):
        rows = random.permutation(np.flatnonzero(labels == label))
        shares = random.dirichlet([0.5] * parties) * (held < len(labels) / parties)
        counts = random.multinomial(len(rows), shares / shares.sum())
        owners[rows] = np.repeat(np.arange(parties), counts)
        held += counts
    return owners


def network() -> nn.Module:
    def convolution(inputs: int, outputs: int) -> list[nn.Module]:
        return [nn.Conv2d(inputs, outputs, 5), nn.MaxPool2d(2), nn.ReLU()]

    dense = [nn.Linear(256, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10)]
    layers = nn.Sequential(*convolution(1, 6), *convolution(6, 16), nn.Flatten(), *dense)
    return layers.to(memory_format=torch.channels_last)  # This makes pooling much faster.


@dataclass
class Party:
    net: nn.Module
    train: tuple[torch.Tensor, torch.Tensor]
    test: tuple[torch.Tensor, torch.Tensor]

    def get_parameters(self, config: dict[str, Any]) -> dict[str, torch.Tensor]:
        return dict(self.net.state_dict())

    def fit(self, parameters: Arrays, config: dict[str, Any]) -> tuple[Any, int, dict[str, float]]:
        self._load(parameters)
        images, labels = self.train
        sgd = torch.optim.SGD(
            self.net.parameters(), lr=0.01, momentum=0.9, weight_decay=1e-5, fused=True
        )
        for _ in range(config["epochs"]):
            for batch in torch.randperm(len(labels)).split(64):
                sgd.zero_grad()
                nn.functional.cross_entropy(self.net(images[batch]), labels[batch]).backward()
                sgd.step()
        return self.get_parameters(config), len(labels), {}

    def evaluate(
        self, parameters: Arrays, config: dict[str, Any]
    ) -> tuple[float, int, dict[str, float]]:
        self._load(parameters)
        images, labels = self.test
        with torch.no_grad():
            scores = self.net(images)
        accuracy = (scores.argmax(1) == labels).double().mean().item()
        loss = nn.functional.cross_entropy(scores, labels).item()
        return loss, len(labels), {"accuracy": accuracy}

    def _load(self, parameters: Arrays) -> None:
        named = zip(self.net.state_dict(), map(torch.tensor, parameters), strict=True)
        self.net.load_state_dict(dict(named))
