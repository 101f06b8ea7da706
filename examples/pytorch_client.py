"""A PyTorch client.

Usage: pytorch_client.py ADDRESS SITE SITES
"""

import sys
from typing import Any

import fashion_mnist
import torch
from torch import nn
from torch.nn.functional import cross_entropy

import fedagg


def network() -> nn.Module:
    return nn.Sequential(
        nn.Unflatten(1, (1, 28)),
        nn.Conv2d(1, 16, kernel_size=4, stride=2),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(16 * 13 * 13, 10),
    )


class Site:
    def __init__(self, site: int, sites: int) -> None:
        self.net = network()
        train, test = fashion_mnist.load(site, sites)
        self.train, self.test = [tuple(map(torch.from_numpy, part)) for part in (train, test)]

    def get_parameters(self, config: dict[str, Any]) -> Any:
        return self.net.state_dict()  # The dict's keys name the tensors in the saved model.

    def set_parameters(self, parameters: list[Any]) -> None:
        named = zip(self.net.state_dict(), map(torch.tensor, parameters), strict=True)
        self.net.load_state_dict(dict(named))

    def fit(self, parameters: list[Any], config: dict[str, Any]) -> tuple[Any, int, Any]:
        self.set_parameters(parameters)
        self.net.train()
        images, labels = self.train
        optimizer = torch.optim.SGD(self.net.parameters(), lr=0.02)
        for batch in torch.randperm(len(labels)).split(64):
            optimizer.zero_grad()
            cross_entropy(self.net(images[batch]), labels[batch]).backward()
            optimizer.step()
        return self.net.state_dict(), len(labels), {}

    def evaluate(self, parameters: list[Any], config: dict[str, Any]) -> tuple[float, int, Any]:
        self.set_parameters(parameters)
        images, labels = self.test
        with torch.no_grad():
            scores = self.net.eval()(images)
        accuracy = (scores.argmax(1) == labels).float().mean()
        return cross_entropy(scores, labels).item(), len(labels), {"accuracy": accuracy.item()}


if __name__ == "__main__":
    site, sites = int(sys.argv[2]), int(sys.argv[3])
    fedagg.start_client(sys.argv[1], Site(site, sites), name=f"site-{site}")
