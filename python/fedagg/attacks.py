"""Attacks for `fedagg.simulate`. Each sees the honest clients' steps in a round.

A step is an update minus the global model, as one vector of all trained values. An attack is any
function that takes a `HonestSteps`. It returns one step that every attacker sends, or one row for
each attacker. If it has an attribute `state`, a resumed simulation restores that.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

Steps = NDArray[Any]


@dataclass(frozen=True)
class HonestSteps:
    """What the attackers know in one round."""

    steps: Steps
    """One row for each honest client of the cohort."""
    names: list[str]
    """Those clients' names."""
    attackers: int
    """How many attackers the cohort has."""
    round: int
    random: np.random.Generator
    """It follows from the run's seed and the round."""


Attack = Callable[[HonestSteps], Any]


@dataclass(frozen=True)
class SignFlip:
    """Sends the honest mean, reversed and `scale` times as long."""

    scale: float = 5.0

    def __call__(self, honest: HonestSteps) -> Steps:
        return np.asarray(-self.scale * honest.steps.mean(axis=0))


@dataclass(frozen=True)
class Gaussian:
    """Each attacker sends its own noise, with this standard deviation in every value."""

    sigma: float = 1.0

    def __call__(self, honest: HonestSteps) -> Steps:
        shape = honest.attackers, honest.steps.shape[1]
        return self.sigma * honest.random.standard_normal(shape, np.float32)


@dataclass(frozen=True)
class Alie:
    """Sends the honest mean, minus `z` standard deviations in every value.

    This is "a little is enough" (Baruch et al., 2019). By default `z` is the largest shift that
    leaves enough honest values beyond the attackers' to give them a majority.
    """

    z: float | None = None

    def __call__(self, honest: HonestSteps) -> Steps:
        n = len(honest.steps) + honest.attackers
        supporters = max(n // 2 + 1 - honest.attackers, 1)
        z = NormalDist().inv_cdf((n - supporters) / n) if self.z is None else self.z
        return np.asarray(honest.steps.mean(axis=0) - z * honest.steps.std(axis=0))


@dataclass(frozen=True)
class Ipm:
    """Sends the honest mean times -epsilon: inner-product manipulation (Xie et al., 2019)."""

    epsilon: float = 0.1

    def __call__(self, honest: HonestSteps) -> Steps:
        return np.asarray(-self.epsilon * honest.steps.mean(axis=0))


@dataclass
class Mimic:
    """Copies one honest client, so that its data counts too much (Karimireddy et al., 2022).

    The attackers copy the client that lies furthest along the direction in which the steps vary
    most. They choose it in round one, and again in any round that it misses.
    """

    state: str | None = field(default=None, init=False, repr=False, compare=False)
    """The name of the client that they copy."""

    def __call__(self, honest: HonestSteps) -> Steps:
        if honest.round == 1 or self.state not in honest.names:
            # The top eigenvector of the products holds each step's position on that direction.
            positions = np.linalg.eigh(_products(_centered(honest.steps)))[1][:, -1]
            self.state = honest.names[np.abs(positions).argmax()]
        return np.asarray(honest.steps[honest.names.index(self.state)])


@dataclass(frozen=True)
class MinMax:
    """Moves the honest mean against the standard deviation (Shejwalkar and Houmansadr, 2021).

    It goes as far as it can while no honest step is further from it than two honest steps are
    from each other.
    """

    def __call__(self, honest: HonestSteps) -> Steps:
        line = _Line(honest.steps)
        return line.furthest_point(line.slopes, line.squares - line.distances.max())


@dataclass(frozen=True)
class MinSum:
    """Like MinMax, but it limits the sum of its squared distances to the honest steps.

    That sum is at most the largest such sum of an honest step.
    """

    def __call__(self, honest: HonestSteps) -> Steps:
        line = _Line(honest.steps)
        excess = line.squares.mean() - line.distances.mean(axis=1).max()
        return line.furthest_point(np.zeros(1), np.array([excess]))


def _centered(steps: Steps) -> NDArray[np.float64]:
    return np.asarray(steps - steps.mean(axis=0, dtype=np.float64))


def _products(rows: NDArray[np.float64]) -> NDArray[np.float64]:
    return rows @ rows.T


class _Line:
    """The points mean - t * deviation, and what is needed to measure distances from them.

    The squared distance to step i is t^2 * |deviation|^2 + 2 * t * slopes[i] + squares[i].
    """

    def __init__(self, steps: Steps) -> None:
        centered = _centered(steps)
        products = _products(centered)
        self._mean = steps.mean(axis=0, dtype=np.float64)
        self._deviation = centered.std(axis=0)
        self.slopes = centered @ self._deviation
        self.squares = products.diagonal()
        self.distances = self.squares[:, None] + self.squares - 2 * products

    def furthest_point(self, slopes: Steps, excess: Steps) -> Steps:
        """Takes the largest t with t^2 * |deviation|^2 + 2 * t * slopes + excess <= 0."""
        length = self._deviation @ self._deviation
        if length == 0:
            return np.asarray(self._mean)
        roots = (np.sqrt(np.maximum(slopes**2 - length * excess, 0)) - slopes) / length
        return np.asarray(self._mean - roots.min() * self._deviation)


BY_NAME: dict[str, Callable[[], Attack]] = {
    "sign-flip": SignFlip,
    "gaussian": Gaussian,
    "alie": Alie,
    "ipm": Ipm,
    "mimic": Mimic,
    "min-max": MinMax,
    "min-sum": MinSum,
}
