"""The network and its data, which is in Debian's dataset-fashion-mnist or in $FASHION_MNIST."""

import gzip
import os
from pathlib import Path

import torch
from torch import nn

FOLDER = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))


def network() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 8, kernel_size=4, stride=2),
        nn.BatchNorm2d(8),
        nn.Tanh(),
        nn.Flatten(),
        nn.Linear(8 * 13 * 13, 10),
    )


def load(part: str, site: int = 0, sites: int = 1) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns one site's images and labels. `part` is "train" or "t10k"."""

    def read(name: str) -> torch.Tensor:
        contents = gzip.decompress((FOLDER / f"{part}-{name}-ubyte.gz").read_bytes())
        return torch.frombuffer(bytearray(contents), dtype=torch.uint8)

    images = read("images-idx3")[16:].reshape(-1, 1, 28, 28)
    return images[site::sites] / 255, read("labels-idx1")[8:][site::sites].long()


def test(net: nn.Module, images: torch.Tensor, labels: torch.Tensor) -> dict[str, float]:
    with torch.no_grad():
        scores = net.eval()(images)
    loss = nn.functional.cross_entropy(scores, labels)
    return {
        "eval_loss": loss.item(),
        "accuracy": (scores.argmax(1) == labels).float().mean().item(),
    }
