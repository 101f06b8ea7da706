"""Converts between fedagg's tasks and the records of Flower's messages.

For SuperNodes, server/transport/supernode makes and reads the same records.
"""

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from flwr.app import Array, ArrayRecord, ConfigRecord, MetricRecord, RecordDict

from fedagg._errors import ShareableError
from fedagg._names import Arrays


class Outcome(NamedTuple):
    """The contents of a reply. They are not checked yet."""

    arrays: Arrays | None
    examples: Any
    loss: Any
    metrics: Mapping[str, Any]


def to_arrays(record: ArrayRecord) -> Arrays:
    # A legacy client marks an empty list with one array that has no bytes.
    return {key: array.numpy() for key, array in record.items() if array.data}


def to_record(model: Any) -> ArrayRecord:
    if isinstance(model, Mapping):
        return ArrayRecord({name: Array(array) for name, array in model.items()})
    return ArrayRecord(model)


def to_plain_data(records: RecordDict) -> dict[str, Any]:
    """The result needs none of Flower's classes to be loaded from a pickle."""
    plain: dict[str, Any] = {}
    for name, record in records.items():
        entries: dict[str, Any] = dict(record)
        if isinstance(record, ArrayRecord):
            entries = {key: (a.dtype, a.shape, a.stype, a.data) for key, a in record.items()}
        plain[name] = type(record).__name__, entries
    return plain


def from_plain_data(plain: Mapping[str, Any]) -> RecordDict:
    records = RecordDict()
    for name, (kind, entries) in plain.items():
        if kind == "ArrayRecord":
            records[name] = ArrayRecord({key: Array(*parts) for key, parts in entries.items()})
        else:
            records[name] = (MetricRecord if kind == "MetricRecord" else ConfigRecord)(entries)
    return records


def _loss_in(metrics: Mapping[str, Any]) -> Any:
    """Flower has no key for the loss. This takes a usual key, or else the only one with "loss"."""
    losses: dict[str, Any] = {}
    for key, value in sorted(metrics.items()):
        if "loss" in (name := re.sub("[^a-z0-9]", "", key.lower())) and not isinstance(value, list):
            losses.setdefault(name, value)
    for usual in ("loss", "evalloss", "valloss", "validationloss", "testloss"):
        if usual in losses:
            return losses[usual]
    return next(iter(losses.values())) if len(losses) == 1 else None


class MessageRecords:
    """The records of the Message API. `app` has the server's settings, if it runs a Flower app."""

    def __init__(self, app: Mapping[str, Any]) -> None:
        self._app = app

    def request(self, kind: str, model: Arrays, config: Mapping[str, Any]) -> RecordDict:
        entries = {**json.loads(self._app.get("lists", "{}")), **config}
        entries["server-round"] = entries.pop("server_round")
        arrays = to_record(model)
        arrays_key = self._app.get("arrays_key", "arrays")
        config_key = self._app.get("config_key", "config")
        return RecordDict({arrays_key: arrays, config_key: ConfigRecord(entries)})

    def outcome(self, kind: str, reply: RecordDict) -> Outcome | None:
        if len(reply.metric_records) != 1:
            raise ShareableError(f"its reply has {len(reply.metric_records)} MetricRecords, not 1")
        metrics = dict(next(iter(reply.metric_records.values())))
        if (weight_key := self._app.get("weight_key", "num-examples")) not in metrics:
            raise ShareableError(f"its MetricRecord has no {weight_key!r}")
        examples = metrics.pop(weight_key)
        if kind == "evaluate":
            return Outcome(None, examples, _loss_in(metrics), metrics)
        if len(reply.array_records) != 1:
            raise ShareableError(f"its reply has {len(reply.array_records)} ArrayRecords, not 1")
        return Outcome(to_arrays(*reply.array_records.values()), examples, None, metrics)


class LegacyRecords:
    """The records of a ClientApp that was made with `client_fn`."""

    def request(self, kind: str, model: Arrays, config: Mapping[str, Any]) -> RecordDict:
        arrays = ArrayRecord(list(model.values()))
        entries = ConfigRecord(dict(config))
        return RecordDict({f"{kind}ins.parameters": arrays, f"{kind}ins.config": entries})

    def outcome(self, kind: str, reply: RecordDict) -> Outcome | None:
        """Returns None if the client lacks the method."""
        if reply[f"{kind}res.status"]["code"] != 0:
            return None
        examples = reply[f"{kind}res.num_examples"]["num_examples"]
        metrics = reply.config_records[f"{kind}res.metrics"]
        if kind == "evaluate":
            return Outcome(None, examples, reply["evaluateres.loss"]["loss"], metrics)
        return Outcome(to_arrays(reply.array_records["fitres.parameters"]), examples, None, metrics)
