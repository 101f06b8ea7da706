import keras

from sites.common import BATCH, by_name, layout


class Learner:
    def __init__(self):
        assert keras.backend.backend() == "tensorflow"
        keras.utils.set_random_seed(0)
        layers = [keras.layers.Dense(32, "relu"), keras.layers.Dense(10)]
        self.model = keras.Sequential([keras.Input((784,)), *layers])
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        self.model.compile(keras.optimizers.SGD(0.1), loss)

    def weights(self):
        return {weight.path: weight.numpy() for weight in self.model.weights}

    def set_weights(self, arrays):
        self.model.set_weights(arrays)

    def train(self, images, labels):
        self.model.fit(images, labels, batch_size=BATCH, shuffle=False, verbose=0)

    def scores(self, images):
        return self.model(images)

    def load(self, path):
        saved = by_name(path, self.weights())
        assert layout(saved) == layout(self.weights())
        self.model.set_weights(list(saved.values()))
