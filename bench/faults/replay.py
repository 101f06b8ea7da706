"""Recomputes every model with NumPy, from the first model and each round's accepted clients."""

from collections.abc import Iterator

import numpy as np
import workload
from evidence import SoakRecords, Violation, read_model
from workload import Model


def next_model(rule: str, model: Model, round_number: int, names: list[str]) -> Model:
    digest = workload.digest(model)
    updates = np.array([workload.update(name, round_number, digest, model.size) for name in names])
    result: Model
    if rule == "median":
        result = np.median(updates, axis=0)
    else:
        weights = [float(workload.weight(name, round_number)) for name in names]
        result = np.average(updates.astype(np.float64), axis=0, weights=weights)
    return result.astype(np.float32)


def _is_same(model: Model, other: Model | None) -> bool:
    return other is not None and model.tobytes() == other.tobytes()


def check_replay(evidence: SoakRecords) -> Iterator[Violation]:
    rule = evidence.settings["rule"]
    model = read_model(evidence.folder / "initial.safetensors")
    assert model is not None
    for record in evidence.committed:
        number, names = record["round"], sorted(set(record["accepted"]))
        replayed, stored = next_model(rule, model, number, names), evidence.checkpoint(number)
        if stored is not None and not _is_same(replayed, stored):
            yield Violation("replay", f"round {number}: the model is not the {rule} of {names}")
            for name in names:
                if _is_same(next_model(rule, model, number, [*names, name]), stored):
                    yield Violation("counted once", f"round {number}: the model has {name} twice")
            replayed = stored  # Otherwise every later round would be reported too.
        model = replayed
    if not _is_same(model, read_model(evidence.folder / "run/model.safetensors")):
        yield Violation("replay", "model.safetensors is not the model that the replay ends with")
