"""Runs a Flower NumPyClient over the native protocol."""

import atexit
import functools
import importlib
import logging
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

import numpy as np
from numpy.typing import NDArray

from fedagg import _scalars, _tensors
from fedagg._errors import ShareableError, text_for_server
from fedagg._names import Arrays, Translator
from fedagg._scalars import Scalar, Value

if TYPE_CHECKING:
    from fedagg._session import Session

# A model from the server: its tensors, and whether they have an order.
Received = tuple[Sequence[tuple[str, str, Sequence[int], NDArray[np.uint8]]], bool]
Sent = tuple[list[tuple[str, str, tuple[int, ...]]], list[NDArray[np.uint8]]]

_P = ParamSpec("_P")
_T = TypeVar("_T")

_TOKEN = "fedagg_token"
_YEAR = 365 * 86_400.0


class TurnedAwayError(ConnectionError):
    """The server refused this client, or their TLS settings do not match. Do not retry."""

    __module__ = "fedagg"


class RunFailedError(RuntimeError):
    """The server ended the run without completing it."""

    __module__ = "fedagg"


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


def start_client(
    server: str,
    client: Any,
    *,
    name: str | None = None,
    named: bool = False,
    share_errors: bool = False,
    ca: str | os.PathLike[str] | None = None,
    tls: bool = False,
    certificate: str | os.PathLike[str] | None = None,
    key: str | os.PathLike[str] | None = None,
    token: str | None = None,
    insecure: bool = False,
    connect_timeout: float = 60,
    reconnect_timeout: float = 3600,
    on_model: Callable[[GlobalModel], object] | None = None,
    run_id: str | None = None,
    mqtt_password: str | None = None,
    s3: str | None = None,
    s3_ca: str | os.PathLike[str] | None = None,
) -> None:
    """Connects a client to a fedagg server, and runs its tasks until the run is over.

    The client's methods are called on the calling thread. An exception in a method fails only that
    task. The exception is logged here, and the server learns only its type.

    Args:
        server: The server's "HOST:PORT". For a broker, "mqtt://HOST:PORT" or "mqtts://HOST:PORT".
        client: A Flower `NumPyClient`, or any object with the same methods. If `get_parameters`
            returns a dict, each model arrives with that dict's keys and order.
        name: This client's name. The default is the name of its credential, or its `name`
            property, or a name that the server chooses.
        named: Models arrive as dicts of arrays, not as lists.
        share_errors: Also sends an exception's text to the server. The text may quote your data.
        ca: Uses TLS, and trusts the certificate authority in this file.
        tls: Uses TLS. Without `ca`, the system's certificate authorities are trusted.
        certificate: The path of this client's certificate.
        key: The path of the certificate's private key.
        token: This client's token. The default is $FEDAGG_TOKEN, or the `fedagg_token` property.
        insecure: Allows sending the token, or using a broker or a store, without TLS when the other
            end is not on this machine.
        connect_timeout: How many seconds to keep trying to connect at the start.
        reconnect_timeout: How many seconds to keep trying after losing the server. Time spent on a
            task does not count.
        on_model: Called with each global model that comes with a task, and with the final model.
        run_id: The server's run id. A broker requires it, and `name` too.
        mqtt_password: The password for the broker. The default is $FEDAGG_MQTT_PASSWORD.
        s3: With a broker, the only object store that this client may use.
        s3_ca: The file of the certificate authority to trust for the store.

    Raises:
        ValueError: An argument is invalid.
        ConnectionError: No server answered in time.
        TurnedAwayError: The server refused this client, or their TLS settings do not match.
        RunFailedError: The server ended the run without completing it.
    """
    from fedagg import _session  # Imported on first use, because it loads gRPC.

    if not isinstance(share_errors, bool):  # The string "false" would count as true.
        raise ValueError(f"share_errors must be True or False, not {share_errors!r}")
    adapter = _Adapter(
        getattr(client, "numpy_client", client),
        on_model,
        named,
        share_errors,
        _session.ORDER_ADVICE,
    )
    options = _session.Options()
    options.server, options.name = _text("server", server), _text("name", name or "")
    options.tls, options.insecure, options.share_errors = tls, insecure, share_errors
    options.ca, options.certificate, options.key = ca or "", certificate or "", key or ""
    token = token or os.environ.get("FEDAGG_TOKEN") or adapter.token_in_properties()
    options.token = _text("token", token)
    options.run_id, options.s3 = _text("run_id", run_id or ""), _text("s3", s3 or "")
    password = mqtt_password or os.environ.get("FEDAGG_MQTT_PASSWORD", "")
    options.mqtt_password, options.s3_ca = _text("mqtt_password", password), s3_ca or ""
    options.connect_timeout = _seconds("connect_timeout", connect_timeout)
    options.reconnect_timeout = _seconds("reconnect_timeout", reconnect_timeout)
    session = _session.Session(options, on_model is not None)
    _serve(session, adapter)
    if error := session.error:
        if error.run_failed:
            raise RunFailedError(error.message)
        raise (TurnedAwayError if error.turned_away else ConnectionError)(error.message)


def _text(argument: str, value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if not isinstance(value, str):
        raise ValueError(f"{argument} must be a string, not {type(value).__name__}")
    return value


def _seconds(argument: str, value: float) -> float:
    if not value > 0:
        raise ValueError(f"{argument} must be a positive number of seconds, not {value!r}")
    return min(float(value), _YEAR)


def _serve(session: "Session", adapter: "_Adapter") -> None:
    """Answers the session's calls on this thread until the session ends."""
    exiting = threading.Event()

    def leave_at_exit() -> None:
        """A daemon thread's connection must end before the process destroys its libraries."""
        exiting.set()
        session.close()

    atexit.register(leave_at_exit)
    try:
        while not session.ended:
            _answer_next_call(session, adapter)
    finally:
        session.close()
        atexit.unregister(leave_at_exit)
    if exiting.is_set():
        # Returning would mean that the run is over. SystemExit ends a thread silently.
        raise SystemExit


def _answer_next_call(session: "Session", adapter: "_Adapter") -> None:
    """This is a separate function so that each model is freed when its call ends."""
    if call := session.next_call():
        answer = getattr(adapter, call[0])(*call[1])
        del call  # The session copies the answer, and can now use the received model's memory.
        session.answer(answer)


def _catch_errors(
    method: Callable[Concatenate["_Adapter", _P], _T],
) -> Callable[Concatenate["_Adapter", _P], _T | str]:
    """Makes a method log its exception in full, and return the text that the server may see."""

    @functools.wraps(method)
    def guarded(adapter: "_Adapter", /, *arguments: _P.args, **keywords: _P.kwargs) -> _T | str:
        try:
            return method(adapter, *arguments, **keywords)
        except Exception as error:
            logging.getLogger("fedagg").exception("the client's %s failed", method.__name__)
            return text_for_server(error, adapter.share_errors)

    return guarded


class _Adapter:
    """Calls the user's client for the session.

    A method returns None if the user's client lacks that method, and a string if the call failed.
    """

    def __init__(
        self,
        client: Any,
        on_model: Callable[[GlobalModel], object] | None,
        named: bool,
        share_errors: bool,
        order_advice: str,
    ) -> None:
        bases = {base.__name__ for base in type(client).__mro__ if _is_from_flower(base)}
        has_task = hasattr(client, "fit") or hasattr(client, "evaluate")
        if isinstance(client, type) or not has_task or "Client" in bases:
            raise ValueError(f"expected a NumPyClient, got {client!r}")
        self.share_errors = share_errors
        self._client = client
        self._on_model = on_model
        self._named = named
        self._translator = Translator(self._own_parameters, named, order_advice)
        self._early_properties: dict[str, Value] | str | None = None

    def token_in_properties(self) -> str:
        """A client that was written for Flower's protocol has its token in its properties."""
        self._early_properties = properties = self.properties()
        token = properties.get(_TOKEN, "") if isinstance(properties, dict) else ""
        return token.decode(errors="replace") if isinstance(token, bytes) else str(token)

    @_catch_errors
    def properties(self) -> dict[str, Value] | str:
        early, self._early_properties = self._early_properties, None
        if early is not None:
            return early
        if not self._has("get_properties"):
            return {}
        return _scalars.properties(self._client.get_properties(config={}))

    @_catch_errors
    def parameters(self) -> Sent | None:
        if not self._has("get_parameters"):
            return None
        return _encode_model(self._client.get_parameters(config={}))

    @_catch_errors
    def fit(
        self, received: Received, config: dict[str, Scalar]
    ) -> tuple[Sent, int, dict[str, Value]] | None:
        if not self._has("fit"):
            return None
        model, ordered = _decode_model(received)
        result = self._client.fit(self._translator.to_client(model, ordered), config)
        trained, examples, metrics = _unpack_result(result, "parameters")
        return _encode_model(self._translator.to_server(trained, model, ordered)), examples, metrics

    @_catch_errors
    def evaluate(
        self, received: Received, config: dict[str, Scalar]
    ) -> tuple[float, int, dict[str, Value]] | None:
        if not self._has("evaluate"):
            return None
        parameters = self._translator.to_client(*_decode_model(received))
        loss, examples, metrics = _unpack_result(self._client.evaluate(parameters, config), "loss")
        return float(loss), examples, metrics

    def on_model(self, received: Received, round: int, is_final: bool) -> bool | str:
        def on_model(_: _Adapter) -> bool:
            if self._on_model is not None:
                arrays = self._translator.by_name(*_decode_model(received))
                parameters = arrays if self._named else list(arrays.values())
                self._on_model(GlobalModel(parameters, list(arrays), round, is_final))
            return True

        return on_model(self) if is_final else _catch_errors(on_model)(self)

    def _own_parameters(self) -> Any:
        """Returns the client's own parameters, only to learn their names.

        A server that already has a model does not ask for parameters. So the client need not
        provide them, and the result may be None.
        """
        try:
            return self._client.get_parameters(config={}) if self._has("get_parameters") else None
        except Exception:
            logging.getLogger("fedagg").exception("get_parameters failed, so it names no tensors")
            return None

    def _has(self, method: str) -> bool:
        """Flower's base class has a default for each method, and a default does not count."""
        function = getattr(self._client, method, None)
        return function is not None and not _is_from_flower(function)


def _is_from_flower(value: object) -> bool:
    return (getattr(value, "__module__", None) or "").startswith("flwr.")


def _unpack_result(result: Any, first: str) -> tuple[Any, int, dict[str, Value]]:
    if not isinstance(result, tuple | list) or len(result) != 3:
        raise ShareableError(f"it must return ({first}, num_examples, metrics)")
    return result[0], _scalars.examples(result[1]), _scalars.metrics(result[2])


def _decode_model(received: Received) -> tuple[Arrays, bool]:
    tensors, ordered = received
    return {name: _decode_array(raw, dtype, shape) for name, dtype, shape, raw in tensors}, ordered


def _decode_array(raw: NDArray[np.uint8], dtype: str, shape: Sequence[int]) -> NDArray[Any]:
    if dtype == "float4" or dtype.startswith("float6_"):
        raise ShareableError(f"the model has packed {dtype}, which NumPy cannot hold")
    if dtype == "void8":
        return raw.view("V1").reshape(shape)
    if dtype != "bfloat16" and not dtype.startswith("float8"):
        return raw.view(dtype).reshape(shape)
    try:
        ml_dtypes = importlib.import_module("ml_dtypes")
    except ImportError as error:
        raise ShareableError(f"the model has {dtype}, for which NumPy needs ml_dtypes") from error
    array: NDArray[Any] = raw.view(getattr(ml_dtypes, dtype)).reshape(shape)
    return array


def _encode_model(parameters: Any) -> Sent:
    """Takes a list of arrays, or a dict whose keys become the tensors' names."""
    named = parameters.items() if isinstance(parameters, Mapping) else enumerate(parameters)
    layout, raw = [], []
    for name, array in named:
        values, dtype, shape = _tensors.view(array, None)
        layout.append((str(name), dtype, shape))
        raw.append(np.asarray(values).reshape(-1).view(np.uint8))
    return layout, raw
