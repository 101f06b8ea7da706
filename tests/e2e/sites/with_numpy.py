import numpy as np

from sites.common import batches


class Learner:
    """Softmax regression that gives the same bits each time."""

    def __init__(self):
        self.set_weights([np.zeros((784, 10), np.float32), np.zeros(10, np.float32)])

    def weights(self):
        return {"weight": self.weight, "bias": self.bias}

    def set_weights(self, arrays):
        self.weight, self.bias = arrays

    def train(self, images, labels):
        for x, y in batches(images, labels):
            odds = np.exp(self.scores(x))
            error = odds / odds.sum(1, keepdims=True) - np.eye(10, dtype=np.float32)[y]
            self.set_weights([self.weight - 0.001 * x.T @ error, self.bias - 0.001 * error.sum(0)])

    def scores(self, images):
        return images @ self.weight + self.bias
