import jax
import jax.numpy as jnp

from sites.common import batches, by_name, layout


def forward(parameters, images):
    return jax.nn.relu(images @ parameters["hidden"]) @ parameters["output"] + parameters["shift"]


@jax.jit
def step(parameters, images, labels):
    def loss(parameters):
        chances = jax.nn.log_softmax(forward(parameters, images))
        return -jnp.take_along_axis(chances, labels[:, None], axis=1).mean()

    return jax.tree.map(lambda p, g: p - 0.1 * g, parameters, jax.grad(loss)(parameters))


class Learner:
    def __init__(self):
        first, second = jax.random.split(jax.random.key(0))
        self.parameters = {
            "hidden": 0.05 * jax.random.normal(first, (784, 32)),
            "output": 0.2 * jax.random.normal(second, (32, 10)),
            "shift": jnp.zeros(10),
        }

    def weights(self):
        return self.parameters  # JAX's own arrays, as a user would return them.

    def set_weights(self, arrays):
        self.parameters = dict(zip(self.parameters, map(jnp.asarray, arrays), strict=True))

    def train(self, images, labels):
        for batch in batches(images, labels):
            self.parameters = step(self.parameters, *batch)

    def scores(self, images):
        return forward(self.parameters, images)

    def load(self, path):
        saved = by_name(path, self.parameters, "flax")
        assert layout(saved) == layout(self.parameters)
        self.parameters = saved
