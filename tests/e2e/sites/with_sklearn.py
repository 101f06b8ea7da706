import numpy as np
from sklearn.linear_model import LogisticRegression

from sites.common import by_name, layout


class Learner:
    """Logistic regression. Its weights are float64, and are in Fortran order after training."""

    def __init__(self):
        self.model = LogisticRegression(max_iter=8, warm_start=True)
        self.model.classes_ = np.arange(10)
        self.set_weights([np.zeros((10, 784)), np.zeros(10)])

    def weights(self):
        return {"coef_": self.model.coef_, "intercept_": self.model.intercept_}

    def set_weights(self, arrays):
        self.model.coef_, self.model.intercept_ = arrays

    def train(self, images, labels):
        self.model.fit(images.astype(np.float64), labels)

    def scores(self, images):
        return self.model.decision_function(images)

    def load(self, path):
        saved = by_name(path, self.weights())
        assert layout(saved) == layout(self.weights())
        self.set_weights(saved.values())
