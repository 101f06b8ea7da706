import torch
from torch import nn

from sites.common import batches, by_name


class Learner:
    def __init__(self):
        torch.manual_seed(0)
        torch.set_num_threads(1)
        convolution = [nn.Unflatten(1, (1, 28, 28)), nn.Conv2d(1, 4, 4, 2), nn.BatchNorm2d(4)]
        self.net = nn.Sequential(*convolution, nn.ReLU(), nn.Flatten(), nn.Linear(676, 10))

    def weights(self):
        return {name: tensor.numpy() for name, tensor in self.net.state_dict().items()}

    def set_weights(self, arrays):
        named = zip(self.net.state_dict(), map(torch.tensor, arrays), strict=True)
        self.net.load_state_dict(dict(named))

    def train(self, images, labels):
        optimizer = torch.optim.SGD(self.net.train().parameters(), lr=0.05)
        for x, y in batches(torch.tensor(images), torch.tensor(labels)):
            optimizer.zero_grad()
            nn.functional.cross_entropy(self.net(x), y).backward()
            optimizer.step()

    def scores(self, images):
        return self.net.eval()(torch.tensor(images)).detach().numpy()

    def load(self, path):
        self.net.load_state_dict(by_name(path, self.net.state_dict(), "pt"), strict=True)
