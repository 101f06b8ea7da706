"""Times the Python package on ResNet-18 state_dicts, and on the same floats in one tensor each.

Prints a line of JSON for each rule and call, or nothing if the library cannot use the device.
"""

import argparse
import importlib
import json
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from resnet import COUNTER, resnet_18_shapes
from timing import best_seconds

import fedagg

CLIENTS = 32
RULES: dict[str, dict[str, Any]] = {"fedavg": {}, "median": {}, "krum": {"byzantine": 7}}


@dataclass(frozen=True)
class Library:
    """The few operations that differ between PyTorch and CuPy."""

    uniform: Callable[[tuple[int, ...]], Any]  # Makes float32 values from 0 to 1.
    counter: Callable[[int], Any]  # Makes an int64 scalar.
    concatenate: Callable[[list[Any]], Any]
    synchronize: Callable[[], object]


def open_torch(device: int) -> Library | None:
    torch = importlib.import_module("torch")
    if not torch.cuda.is_available():
        return None
    torch.cuda.set_device(device)
    torch.manual_seed(1)
    return Library(
        partial(torch.rand, device="cuda"),
        partial(torch.tensor, dtype=torch.int64, device="cuda"),
        torch.cat,
        torch.cuda.synchronize,
    )


def open_cupy(device: int) -> Library | None:
    cupy = importlib.import_module("cupy")
    if not cupy.cuda.is_available():
        return None
    cupy.cuda.Device(device).use()
    return Library(
        partial(cupy.random.default_rng(1).random, dtype=cupy.float32),
        partial(cupy.array, dtype=cupy.int64),
        cupy.concatenate,
        cupy.cuda.Device(device).synchronize,
    )


LIBRARIES = {"torch": open_torch, "cupy": open_cupy}


def make_state_dicts(library: Library, width: int) -> list[dict[str, Any]]:
    """Makes updates that are close to one model, as they are after a round of training."""
    shapes = resnet_18_shapes(width)
    model = {name: library.uniform(shapes[name]) for name in shapes if not name.endswith(COUNTER)}
    return [
        {
            name: model[name] + library.uniform(shape) * 0.01
            if name in model
            else library.counter(100 + client)
            for name, shape in shapes.items()
        }
        for client in range(CLIENTS)
    ]


def in_one_tensor(library: Library, state: dict[str, Any]) -> Any:
    floats = [state[name].reshape(-1) for name in state if not name.endswith(COUNTER)]
    return library.concatenate(floats)


def time_calls(library: Library, rule: str, updates: list[Any]) -> dict[str, float]:
    settings = {"rule": rule, "backend": "cuda", **RULES[rule]}
    calls = {
        "aggregate": partial(fedagg.aggregate, updates, **settings),
        "Aggregator": partial(fedagg.Aggregator(**settings).aggregate, updates),
    }
    return {name: best_seconds(call, library.synchronize) for name, call in calls.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=LIBRARIES)
    parser.add_argument("device", type=int)
    parser.add_argument("--width", type=int, default=64, help="channels in the first layer [64]")
    arguments = parser.parse_args()
    if (library := LIBRARIES[arguments.library](arguments.device)) is None:
        return
    # Fail if a round leaves an update out, because it would be timed on less work.
    warnings.simplefilter("error", fedagg.AggregationWarning)
    state_dicts = make_state_dicts(library, arguments.width)
    tensors = [in_one_tensor(library, state) for state in state_dicts]
    for rule in RULES:
        whole, flat = time_calls(library, rule, state_dicts), time_calls(library, rule, tensors)
        for call in whole:
            line = {"rule": rule, "call": call, "state_dict": whole[call], "one_tensor": flat[call]}
            print(json.dumps(line), flush=True)


if __name__ == "__main__":
    main()
