"""Runs a ServerApp up to the point where it starts its strategy."""

import importlib
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NoReturn
from unittest import mock

from flwr.app import ArrayRecord, Context
from flwr.serverapp.strategy import Strategy

# A capture replaces Strategy.start for the whole process, so only one thread may capture at a time.
_capture_lock = threading.Lock()


@dataclass
class Start:
    """What a ServerApp gives to its strategy, in either of Flower's two APIs."""

    strategy: Any
    is_legacy: bool  # True for a strategy from flwr.server.strategy.
    rounds: int
    timeout: float | None
    arrays: ArrayRecord | None  # None if a legacy strategy takes the first model from a client.
    train_config: Callable[[int], Any]  # Returns the config of a round.
    evaluate_config: Callable[[int], Any]
    evaluate_fn: Callable[..., Any] | None
    unsupported: list[str] = field(default_factory=list)  # Parts that replace Flower's own loop.


class NoStrategyError(ValueError):
    """The ServerApp does not leave its rounds to a strategy."""


class _Interrupt(BaseException):
    """Ends a ServerApp. It is no Exception, so that the app's own handlers let it pass."""


class _UnusableGrid:
    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)
        raise _Interrupt(f"it uses grid.{name} itself, and fedagg has no Grid")


def load_object(reference: str) -> Any:
    """Imports the object that "module:attribute" names."""
    module, _, path = reference.partition(":")
    found = importlib.import_module(module)
    for attribute in path.split("."):
        found = getattr(found, attribute)
    return found


def run_server_app(app: Any, context: Context, on_start: Callable[[Start], Any]) -> None:
    """Runs the app, and calls `on_start` in place of its strategy. The app gets the result."""
    has_started = False

    def start(
        strategy: Strategy,
        grid: object,
        initial_arrays: ArrayRecord,
        num_rounds: int = 3,
        timeout: float = 3600,
        train_config: Any = None,
        evaluate_config: Any = None,
        evaluate_fn: Callable[..., Any] | None = None,
    ) -> Any:
        nonlocal has_started
        if has_started:
            raise _Interrupt("it starts a second strategy, and a run has only one")
        has_started = True
        # The app may add to a config later, so an empty one must stay the same object.
        train: Any = {} if train_config is None else train_config
        evaluate: Any = {} if evaluate_config is None else evaluate_config
        configs = (lambda _: train), (lambda _: evaluate)
        return on_start(
            Start(strategy, False, num_rounds, timeout, initial_arrays, *configs, evaluate_fn)
        )

    if app._main is None:
        with app._lifespan(context):
            on_start(_legacy_start(app, context))
        return
    try:
        with mock.patch.object(Strategy, "start", start):
            app(_UnusableGrid(), context)
    except _Interrupt as interrupt:
        raise NoStrategyError(str(interrupt)) from None
    if not has_started:
        raise NoStrategyError("it ends without calling a strategy's start")


def capture_start(app: Any, context: Context) -> Start:
    """Runs the app only until it starts its strategy."""

    class CapturedError(BaseException):
        pass

    def stop(start: Start) -> NoReturn:
        raise CapturedError(start)

    try:
        with _capture_lock:
            run_server_app(app, context, stop)
    except CapturedError as captured:
        start: Start = captured.args[0]
    return start


def _legacy_start(app: Any, context: Context) -> Start:
    from flwr.app import Array
    from flwr.server import ServerConfig
    from flwr.server.strategy import FedAvg

    if app._server_fn is None:
        server, manager = app._server, app._client_manager
        config, strategy = app._config, app._strategy
    else:
        parts = app._server_fn(context)
        server, manager = parts.server, parts.client_manager
        config, strategy = parts.config, parts.strategy
    strategy = server.strategy if server is not None else strategy or FedAvg()
    manager = server.client_manager() if server is not None else manager
    config = config or ServerConfig()

    arrays = None
    if (parameters := getattr(strategy, "initial_parameters", None)) is not None:
        tensors = (Array("", (), parameters.tensor_type, npy) for npy in parameters.tensors)
        arrays = ArrayRecord({str(i): tensor for i, tensor in enumerate(tensors)})
    return Start(
        strategy,
        True,
        config.num_rounds,
        config.round_timeout,
        arrays,
        getattr(strategy, "on_fit_config_fn", None) or (lambda _: {}),
        getattr(strategy, "on_evaluate_config_fn", None) or (lambda _: {}),
        getattr(strategy, "evaluate_fn", None),
        [
            type(part).__name__
            for part in (server, manager)
            if part is not None and not type(part).__module__.startswith("flwr.")
        ],
    )
