"""Calls a user's client, for a connection to a server or for a simulation."""

import functools
import logging
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Concatenate, ParamSpec, TypeVar

from fedagg import _native, _scalars
from fedagg._errors import ShareableError, text_for_server
from fedagg._models import Received, Sent, decode_model, encode_model
from fedagg._names import Translator
from fedagg._scalars import Scalar, Value

_P = ParamSpec("_P")
_T = TypeVar("_T")
_A = TypeVar("_A", bound="Adapter")

_TOKEN = "fedagg_token"


@dataclass(frozen=True)
class GlobalModel:
    """A global model, as `on_model` receives it."""

    parameters: Any
    """A list of arrays in the order that `fit` gets them, or a dict with `named=True`."""
    names: list[str]
    """The names of the tensors. Unnamed tensors are "0", "1" and so on."""
    round: int
    """The round that produced the model, or 0 for the initial model."""
    is_final: bool
    """True for the final model of a completed run."""
    record_hash: str = ""
    """With the final model: the last hash of the run's audit log, for `fedagg verify --hash`."""


def unwrap(client: Any, node_config: dict[str, Any] | None = None) -> Any:
    """Returns the NumPyClient within the result of Flower's `to_client`, or else the client.

    A ClientApp is put into an AppClient with `node_config`.
    """
    if any(base.__name__ == "ClientApp" and _is_from_flower(base) for base in type(client).__mro__):
        from fedagg.flower import AppClient

        return AppClient(client, node_config)
    return getattr(client, "numpy_client", client)


def adapt(client: Any, *arguments: Any) -> "Adapter":
    """Makes the adapter that suits the client. `arguments` are those of `Adapter`."""
    client = unwrap(client)
    apps = sys.modules.get("fedagg.flower._app_client")  # Importing it would need Flower.
    if apps is not None and isinstance(client, apps.AppClient):
        from fedagg.flower._app_adapter import AppAdapter

        return AppAdapter(client, *arguments)
    bases = {base.__name__ for base in type(client).__mro__ if _is_from_flower(base)}
    has_task = hasattr(client, "fit") or hasattr(client, "evaluate")
    if isinstance(client, type) or not has_task or "Client" in bases:
        raise ValueError(f"expected a NumPyClient or a ClientApp, got {client!r}")
    return Adapter(client, *arguments)


def _log_failure(method: str, error: Exception) -> None:
    logging.getLogger("fedagg").error("the client's %s failed", method, exc_info=error)


def catch_errors(
    method: Callable[Concatenate[_A, _P], _T],
) -> Callable[Concatenate[_A, _P], _T | str]:
    """Makes a method report its exception in full, and return the text that the server may see."""

    @functools.wraps(method)
    def guarded(adapter: _A, /, *arguments: _P.args, **keywords: _P.kwargs) -> _T | str:
        try:
            return method(adapter, *arguments, **keywords)
        except Exception as error:
            adapter.report_failure(method.__name__, error)
            return text_for_server(error, adapter.share_errors)

    return guarded


class Adapter:
    """Gives the user's client its tasks, and checks its answers.

    A method returns None if the user's client lacks that method, and a string if the call failed.
    """

    def __init__(
        self,
        client: Any,
        on_model: Callable[[GlobalModel], object] | None,
        named: bool,
        share_errors: bool,
        report_failure: Callable[[str, Exception], None] = _log_failure,
    ) -> None:
        self.app_settings: dict[str, Value] = {}  # What the latest task has for a Flower app.
        self.share_errors = share_errors
        self.report_failure = report_failure
        self._client = client
        self._on_model = on_model
        self._named = named
        # The translator must not refer to this object. A cycle would keep the client in memory.
        self._translator = Translator(
            functools.partial(_own_parameters, client), named, _native.ORDER_ADVICE
        )
        self._early_properties: dict[str, Value] | str | None = None

    def token_in_properties(self) -> str:
        """A client that was written for Flower's protocol has its token in its properties."""
        self._early_properties = properties = self.properties()
        token = properties.get(_TOKEN, "") if isinstance(properties, dict) else ""
        return token.decode(errors="replace") if isinstance(token, bytes) else str(token)

    @catch_errors
    def properties(self) -> dict[str, Value] | str:
        early, self._early_properties = self._early_properties, None
        if early is not None:
            return early
        if not _has(self._client, "get_properties"):
            return {}
        return _scalars.properties(self._client.get_properties(config={}))

    @catch_errors
    def plan(self) -> dict[str, Value] | None:
        return None

    @catch_errors
    def parameters(self) -> Sent | None:
        if not _has(self._client, "get_parameters"):
            return None
        return encode_model(self._client.get_parameters(config={}))

    @catch_errors
    def fit(
        self, received: Received, config: dict[str, Scalar]
    ) -> tuple[Sent, int, dict[str, Value]] | None:
        if not _has(self._client, "fit"):
            return None
        model, ordered = decode_model(received)
        result = self._client.fit(self._translator.to_client(model, ordered), config)
        trained, examples, metrics = _unpack_result(result, "parameters")
        return encode_model(self._translator.to_server(trained, model, ordered)), examples, metrics

    @catch_errors
    def evaluate(
        self, received: Received, config: dict[str, Scalar]
    ) -> tuple[float | None, int, dict[str, Value]] | None:
        if not _has(self._client, "evaluate"):
            return None
        parameters = self._translator.to_client(*decode_model(received))
        loss, examples, metrics = _unpack_result(self._client.evaluate(parameters, config), "loss")
        return float(loss), examples, metrics

    def on_model(
        self, received: Received, round: int, is_final: bool, record_hash: str
    ) -> bool | str:
        def on_model(_: Adapter) -> bool:
            if self._on_model is not None:
                arrays = self._translator.by_name(*decode_model(received))
                parameters = arrays if self._named else list(arrays.values())
                self._on_model(GlobalModel(parameters, list(arrays), round, is_final, record_hash))
            return True

        return on_model(self) if is_final else catch_errors(on_model)(self)


def _own_parameters(client: Any) -> Any:
    """Returns the client's own parameters, only to learn their names.

    A server that already has a model does not ask for parameters. So the client need not
    provide them, and the result may be None.
    """
    try:
        return client.get_parameters(config={}) if _has(client, "get_parameters") else None
    except Exception:
        logging.getLogger("fedagg").exception("get_parameters failed, so it names no tensors")
        return None


def _has(client: Any, method: str) -> bool:
    """Flower's base class has a default for each method, and a default does not count."""
    function = getattr(client, method, None)
    return function is not None and not _is_from_flower(function)


def _is_from_flower(value: object) -> bool:
    return (getattr(value, "__module__", None) or "").startswith("flwr.")


def _unpack_result(result: Any, first: str) -> tuple[Any, int, dict[str, Value]]:
    if not isinstance(result, tuple | list) or len(result) != 3:
        raise ShareableError(f"it must return ({first}, num_examples, metrics)")
    return result[0], _scalars.examples(result[1]), _scalars.metrics(result[2])
