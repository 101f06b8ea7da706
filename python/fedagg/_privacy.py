"""The keywords and the figures of differential privacy in an `Aggregator`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from fedagg import _arguments

NativeArguments = tuple[dict[str, str], int | None, int, bool]


@dataclass(frozen=True)
class Privacy:
    """What an Aggregator has spent. The fields are those of `privacy` in a round's record."""

    epsilon: float
    delta: float
    noise_multiplier: float
    clip: float
    """The clip of the next round."""


def native_arguments(
    keywords: Mapping[str, object],
    rounds: int | None,
    min_clients: int | None,
    clients_per_round: int | None,
) -> NativeArguments | None:
    """`keywords` are those that begin with dp_. Returns None if all of them are None."""
    texts = {name: str(value) for name, value in keywords.items() if value is not None}
    if not texts:
        if (rounds, min_clients, clients_per_round) != (None, None, None):
            raise ValueError("rounds, min_clients and clients_per_round are only for dp_clip")
        return None
    if rounds is not None:
        rounds = _arguments.count("rounds", rounds, least=1)
    if clients_per_round is not None:
        return texts, rounds, _arguments.count("clients_per_round", clients_per_round, 1), True
    if min_clients is not None:
        return texts, rounds, _arguments.count("min_clients", min_clients, 1), False
    raise ValueError(
        "differential privacy divides the sum by a fixed number: give min_clients if every client "
        "that is there takes part, or clients_per_round if you choose that many of them"
    )


def with_keywords(message: str) -> str:
    """Replaces the server's flags in a message with an Aggregator's keywords."""
    return re.sub(r"--(dp-\w+|rounds)", lambda flag: flag[1].replace("-", "_"), message)


def warnings_for(arguments: NativeArguments | None, updates: int) -> list[str]:
    if arguments is None or updates <= 1.5 * (divisor := arguments[2]):
        return []
    return [f"the sum of {updates} steps is divided by {divisor}, so it is longer than their mean"]
