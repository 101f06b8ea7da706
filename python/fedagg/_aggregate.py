"""`aggregate`, and `Aggregator` for what carries over from round to round."""

import os
import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, Literal, TypeVar

from fedagg import _arguments, _native
from fedagg._arguments import Option
from fedagg._layout import Layout, first_gpu, split

Model = TypeVar("Model")
Result = TypeVar("Result")


class AggregationWarning(UserWarning):
    """An update was left out, the CPU stood in for a GPU, or a setting is likely to be a slip."""


@dataclass(frozen=True)
class Outcome(Generic[Model]):
    """One round's result. Updates are referred to by position."""

    model: Model
    kept: list[int] | None
    """Whom the rule kept, best first if there are scores; None if it keeps no whole updates."""
    scores: list[float] | None
    """One per update; lower is better, and NaN means left out."""
    rejected: dict[int, str]
    """The updates that were left out, and why."""


def _with_error_context(what: str, function: Callable[[Any], Result], model: Any) -> Result:
    try:
        return function(model)
    except ValueError as error:
        raise ValueError(f"{what}: {error}") from None


class Aggregator:
    """A rule and a server optimiser, with the state that they keep between rounds.

    The arguments are those of `aggregate`. `optimizer` is none, fedavgm, fedadam, fedyogi or
    fedadagrad. Calls from several threads take turns.
    """

    _single_round = False
    _warning_depth = 2

    def __init__(
        self,
        *,
        rule: str = "fedavg",
        byzantine: int | None = None,
        pre: str | Sequence[str] = (),
        options: Mapping[str, Option] | None = None,
        optimizer: str = "none",
        optimizer_options: Mapping[str, Option] | None = None,
        buffers: str | Sequence[str | int] | None = None,
        backend: str = "auto",
    ) -> None:
        self._native = _native.Aggregator(
            rule=_arguments.name("rule", rule),
            byzantine=None if byzantine is None else _arguments.count("byzantine", byzantine),
            options=_arguments.options("options", options),
            pre=_arguments.names("pre", () if pre is None else pre),
            optimizer=_arguments.name("optimizer", optimizer),
            optimizer_options=_arguments.options("optimizer_options", optimizer_options),
            buffers=None if buffers is None else _arguments.names("buffers", buffers),
            single_round=self._single_round,
            backend=_arguments.name("backend", backend),
            modules=os.path.dirname(_native.__file__),
        )
        self._backend = backend
        self._order: list[Hashable] = []  # State is kept by position, whatever order dicts come in.
        for warning in self._native.warnings:
            warnings.warn(warning, AggregationWarning, stacklevel=self._warning_depth)

    def __repr__(self) -> str:
        return f"<fedagg.Aggregator: {self.description}>"

    @property
    def description(self) -> str:
        """The pre-aggregators and the rule, with their parameters."""
        return self._native.description

    @property
    def least_updates(self) -> int:
        """The fewest usable updates that make a round."""
        return self._native.least_updates

    def aggregate(
        self,
        updates: Iterable[Model],
        *,
        weights: Iterable[float] | None = None,
        reference: Model | Literal["zero"] | None = None,
        names: Sequence[str] | None = None,
        scores: bool = False,
    ) -> Outcome[Model]:
        """Runs one round. After an error the state is as it was, but for oversized momentum.

        An optimiser needs `reference`, and gives the next model in place of the aggregate. `names`
        stand for the updates in messages, and in monna's `trusted`. The Krum family without
        `pre` always gives scores; with `scores` anything does, for one more pass over the updates.
        """
        models = split(updates)
        labels = _arguments.names("names", range(len(models)) if names is None else names)
        if len(labels) != len(models) or len(set(labels)) != len(models):
            raise ValueError(f"there must be {len(models)} names, one per update, all different")
        run = partial(
            self._run, models, labels, _arguments.weights(weights, len(models)), reference, scores
        )
        gpu = (
            None
            if self._backend == "cpu"
            else _with_error_context(f"update {labels[0]}", first_gpu, models[0])
        )
        try:
            outcome, messages = run(0 if gpu is None and self._backend == "cuda" else gpu)
        except _native.GpuError as error:
            if self._backend == "cuda":
                raise
            outcome, messages = run(None)
            messages.append(f"the updates were copied to the host for the CPU: {error}")
        for message in messages:
            warnings.warn(message, AggregationWarning, stacklevel=self._warning_depth)
        return outcome

    def _run(
        self,
        models: list[Model],
        labels: list[str],
        weights: list[float],
        reference: Model | Literal["zero"] | None,
        scores: bool,
        gpu: int | None,
    ) -> tuple[Outcome[Model], list[str]]:
        """One round on a GPU or on the CPU, and what to warn of."""
        layout = _with_error_context(
            f"update {labels[0]}", partial(Layout, order=self._order, gpu=gpu), models[0]
        )
        are_steps = isinstance(reference, str)
        if are_steps and reference != "zero":
            raise ValueError(f'reference must be a model or "zero", not {reference!r}')
        start = None
        if reference is not None and not are_steps:
            start = _with_error_context(
                "the reference differs from the updates", layout.read_reference, reference
            )
        views = [
            _with_error_context(f"update {label} differs from the first", layout.read, model)
            for label, model in zip(labels, models, strict=True)
        ]

        out, finish = layout.allocate()
        tensor_names = list(map(str, layout.order))
        kept, scored, rejected, advice = self._native.run(
            tensor_names, views, labels, weights, start, are_steps, out, bool(scores), gpu
        )
        messages = [] if self._order else advice
        messages += [
            f"update {labels[index]} is left out: {why}" for index, why in rejected.items()
        ]
        self._order = layout.order
        return Outcome(finish(), kept or None, scored or None, rejected), messages


class _OneRound(Aggregator):
    _single_round = True
    _warning_depth = 3  # Past `aggregate`, to its caller.


def aggregate(
    updates: Iterable[Model],
    *,
    rule: str = "fedavg",
    byzantine: int | None = None,
    weights: Iterable[float] | None = None,
    pre: str | Sequence[str] = (),
    reference: Model | Literal["zero"] | None = None,
    options: Mapping[str, Option] | None = None,
    backend: str = "auto",
    buffers: str | Sequence[str | int] | None = None,
) -> Model:
    """Makes one model of many, of the same kind and dtypes. The updates are not copied or changed.

    Args:
        updates: An (n, d) array; or for each client an array, a list of arrays or a dict of arrays.
            Arrays may be NumPy's, PyTorch's or CuPy's.
        rule: fedavg, median, trimmed-mean, krum, multi-krum, bulyan, geometric-median,
            centered-clipping, meamed, mda, monna, caf or smea.
        byzantine: The most updates that may be faulty. A rule that uses it requires it.
        weights: One per update, such as its number of examples. Robust rules ignore them.
        pre: Steps before the rule, in order: nnm, bucketing, clip, arc.
        reference: The previous global model, which clipping measures from. Clipping needs it, or
            "zero" if the updates are steps already. The result has its dtypes.
        options: Parameters of the rule and of `pre`, such as `{"tau": 10}`.
        backend: auto, cpu or cuda. auto works where the first update is, on its GPU or the CPU.
        buffers: Tensors that are statistics, by name (with *) or position. By default BatchNorm's.

    Raises:
        ValueError: For bad input, with the cause.
        RuntimeError: If the GPU cannot be used or fails, and the CPU cannot stand in.

    Warns:
        AggregationWarning: For each update that is left out because a value is not finite.
    """
    aggregator = _OneRound(
        rule=rule, byzantine=byzantine, pre=pre, options=options, buffers=buffers, backend=backend
    )
    return aggregator.aggregate(updates, weights=weights, reference=reference).model
