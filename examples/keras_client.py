"""A Keras client that saves the final model.

Usage: keras_client.py ADDRESS SITE SITES
"""

import sys
from typing import Any

import fashion_mnist
import keras
from keras import layers

import fedagg


class Site:
    def __init__(self, site: int, sites: int) -> None:
        self.name = f"site-{site}"
        self.train, self.test = fashion_mnist.load(site, sites)
        hidden = [layers.Flatten(), layers.Dense(64, "relu")]
        self.model = keras.Sequential([keras.Input((28, 28)), *hidden, layers.Dense(10, "softmax")])
        self.model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])

    def get_parameters(self, config: dict[str, Any]) -> Any:
        return self.model.get_weights()

    def fit(self, parameters: list[Any], config: dict[str, Any]) -> tuple[Any, int, Any]:
        self.model.set_weights(parameters)
        self.model.fit(*self.train, batch_size=64, verbose=0)
        return self.model.get_weights(), len(self.train[1]), {}

    def evaluate(self, parameters: list[Any], config: dict[str, Any]) -> tuple[float, int, Any]:
        self.model.set_weights(parameters)
        loss, accuracy = self.model.evaluate(*self.test, verbose=0)
        return loss, len(self.test[1]), {"accuracy": accuracy}

    def save_final_model(self, model: fedagg.GlobalModel) -> None:
        if model.is_final:
            self.model.set_weights(model.parameters)
            self.model.save(f"{self.name}.keras")


if __name__ == "__main__":
    site = Site(int(sys.argv[2]), int(sys.argv[3]))
    fedagg.start_client(sys.argv[1], site, name=site.name, on_model=site.save_final_model)
