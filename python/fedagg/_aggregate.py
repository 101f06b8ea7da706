"""`aggregate` for a single round, and `Aggregator` for rounds that share state."""

import os
import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, Literal, TypeVar

from fedagg import _arguments, _native, _privacy
from fedagg._arguments import Option
from fedagg._client_only import require_full_package
from fedagg._layout import Layout, first_gpu, split
from fedagg._privacy import Privacy
from fedagg._rule import Rule, apply_rule

Model = TypeVar("Model")
Result = TypeVar("Result")


class AggregationWarning(UserWarning):
    """Warns that an update was left out, the CPU replaced a GPU, or a setting looks wrong."""


@dataclass(frozen=True)
class Outcome(Generic[Model]):
    """The result of one round. An update is identified by its position in the input."""

    model: Model
    kept: list[int] | None
    """The updates that the rule kept, best first if there are scores.

    None if the rule does not choose whole updates.
    """
    scores: list[float] | None
    """One score for each update, or None. Lower is better. An update that was left out has NaN."""
    rejected: dict[int, str]
    """The updates that were left out, and why."""


def _with_error_context(what: str, function: Callable[[Any], Result], model: Any) -> Result:
    try:
        return function(model)
    except ValueError as error:
        raise ValueError(f"{what}: {error}") from None


class Aggregator:
    """An aggregation rule and a server optimiser, with the state that they keep between rounds.

    The arguments are those of `fedagg.aggregate`, plus `optimizer` and `optimizer_options`.
    `optimizer` is none, fedavgm, fedadam, fedyogi or fedadagrad.

    `dp_clip`, `dp_noise`, `dp_epsilon`, `dp_delta` and `rounds` give differential privacy, as the
    server's flags do. The sum is then divided by `min_clients`, which says that every client that
    is there takes part. Or it is divided by `clients_per_round`, which says that one client can
    take another's place, and doubles the sensitivity. Only an outcome's `model` has noise.

    Threads may share an Aggregator. Their calls run one at a time. An Aggregator can be pickled,
    with its state.
    """

    _single_round = False
    _warning_depth = 2

    def __init__(
        self,
        *,
        rule: str | Rule = "fedavg",
        byzantine: int | None = None,
        pre: str | Sequence[str] = (),
        options: Mapping[str, Option] | None = None,
        optimizer: str = "none",
        optimizer_options: Mapping[str, Option] | None = None,
        buffers: str | Sequence[str | int] | None = None,
        backend: str = "auto",
        dp_clip: float | Literal["adaptive"] | None = None,
        dp_noise: float | None = None,
        dp_epsilon: float | None = None,
        dp_delta: float | None = None,
        rounds: int | None = None,
        min_clients: int | None = None,
        clients_per_round: int | None = None,
    ) -> None:
        dp = {
            "dp_clip": dp_clip,
            "dp_noise": dp_noise,
            "dp_epsilon": dp_epsilon,
            "dp_delta": dp_delta,
        }
        self._own_rule = rule if callable(rule) else None
        self._settings: dict[str, Any] = {
            "rule": _arguments.name_of(rule) if callable(rule) else _arguments.name("rule", rule),
            "is_own_rule": callable(rule),
            "byzantine": None if byzantine is None else _arguments.count("byzantine", byzantine),
            "options": _arguments.options("options", options),
            "pre": _arguments.names("pre", () if pre is None else pre),
            "optimizer": _arguments.name("optimizer", optimizer),
            "optimizer_options": _arguments.options("optimizer_options", optimizer_options),
            "buffers": None if buffers is None else _arguments.names("buffers", buffers),
            "single_round": self._single_round,
            "privacy": _privacy.native_arguments(dp, rounds, min_clients, clients_per_round),
            "backend": _arguments.name("backend", backend),
        }
        self._native = self._make_native()
        self._backend = backend
        # The state is stored by position, so every round must use this order of keys.
        self._order: list[Hashable] = []
        for warning in self._native.warnings:
            warnings.warn(warning, AggregationWarning, stacklevel=self._warning_depth)

    def _make_native(self) -> "_native.Aggregator":
        require_full_package("aggregation")
        try:
            return _native.Aggregator(**self._settings, modules=os.path.dirname(_native.__file__))
        except ValueError as error:
            raise ValueError(_privacy.with_keywords(str(error))) from None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_native": self._native.save()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._native = self._make_native()
        self._native.restore(*state["_native"])

    def __repr__(self) -> str:
        return f"<fedagg.Aggregator: {self.description}>"

    @property
    def description(self) -> str:
        """The pre-aggregators and the rule, with their parameters."""
        return self._native.description

    @property
    def least_updates(self) -> int:
        """The minimum number of usable updates that a round needs."""
        return self._native.least_updates

    @property
    def privacy(self) -> Privacy | None:
        """What the rounds so far have spent, or None without differential privacy."""
        figures = self._native.privacy
        return None if figures is None else Privacy(*figures)

    def aggregate(
        self,
        updates: Iterable[Model],
        *,
        weights: Iterable[float] | None = None,
        reference: Model | Literal["zero"] | None = None,
        names: Sequence[str] | None = None,
        scores: bool = False,
    ) -> Outcome[Model]:
        """Runs one round.

        After an error the state is unchanged, with two exceptions. Momentum that is large enough to
        overflow the model by itself is set to zero. And a round that drew noise has spent privacy.

        Args:
            updates: As for `fedagg.aggregate`.
            weights: As for `fedagg.aggregate`.
            reference: The previous global model. An optimiser requires it. With an optimiser, the
                outcome's model is the next global model, not the aggregate of the updates.
            names: A name for each update. Messages and monna's option `trusted` use the names.
            scores: Computes scores for any rule, which costs one more pass over the updates.
                Without `pre`, the Krum family always gives scores.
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
        """Runs one round on a GPU or on the CPU. Returns the outcome and the warnings to give."""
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
        own = self._own_rule
        rule = None if own is None else partial(apply_rule, own, reference is not None)
        kept, scored, rejected, advice = self._native.run(
            tensor_names, views, labels, weights, start, are_steps, out, bool(scores), gpu, rule
        )
        messages = [] if self._order else advice
        messages += [
            f"update {labels[index]} is left out: {why}" for index, why in rejected.items()
        ]
        messages += _privacy.warnings_for(self._settings["privacy"], len(models))
        self._order = layout.order
        return Outcome(finish(), kept or None, scored or None, rejected), messages


class _OneRound(Aggregator):
    _single_round = True
    _warning_depth = 3  # Skips `aggregate`, so that a warning points to its caller.


def aggregate(
    updates: Iterable[Model],
    *,
    rule: str | Rule = "fedavg",
    byzantine: int | None = None,
    weights: Iterable[float] | None = None,
    pre: str | Sequence[str] = (),
    reference: Model | Literal["zero"] | None = None,
    options: Mapping[str, Option] | None = None,
    backend: str = "auto",
    buffers: str | Sequence[str | int] | None = None,
) -> Model:
    """Combines many updates into one model of the same kind and dtypes.

    The updates are read in place, and are not changed.

    Args:
        updates: An (n, d) array with one row for each client, or a list with one entry for each
            client. An entry is an array, a list of arrays or a dict of arrays. The arrays may come
            from NumPy, PyTorch or CuPy.
        rule: fedavg, median, trimmed-mean, krum, multi-krum, bulyan, geometric-median,
            centered-clipping, meamed, mda, monna, caf or smea. Or a function of your own, which
            takes a `fedagg.Updates`.
        byzantine: The maximum number of faulty updates. It is required by the rules that use it.
        weights: One weight for each update, such as its number of examples. Robust rules ignore
            the weights.
        pre: Steps to apply before the rule, in the order given: nnm, bucketing, clip or arc.
        reference: The previous global model. Clipping requires it, and measures each update's
            distance from it. Pass "zero" if the updates are already steps from that model. The
            result has the reference's dtypes.
        options: Parameters of the rule and of `pre`, such as `{"tau": 10}`.
        backend: auto, cpu or cuda. auto uses the GPU that holds the first update, or else the CPU.
        buffers: The tensors that are statistics, by name or by position. A name may contain *.
            The default is BatchNorm's statistics.

    Raises:
        ValueError: The input is invalid. The message gives the cause.
        RuntimeError: The GPU cannot be used or has failed, and the CPU cannot replace it.

    Warns:
        AggregationWarning: For each update that is left out because a value is not finite.
    """
    aggregator = _OneRound(
        rule=rule, byzantine=byzantine, pre=pre, options=options, buffers=buffers, backend=backend
    )
    return aggregator.aggregate(updates, weights=weights, reference=reference).model
