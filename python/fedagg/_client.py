"""Runs a Flower NumPyClient over the native protocol."""

import functools
import importlib
import logging
import operator
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar

import numpy as np
from numpy.typing import NDArray

from fedagg import _tensors

Scalar = bool | bytes | float | int | str
Received = Sequence[tuple[str, str, Sequence[int], NDArray[np.uint8]]]
Sent = tuple[list[tuple[str, str, tuple[int, ...]]], list[NDArray[np.uint8]]]

_P = ParamSpec("_P")
_T = TypeVar("_T")

_TOKEN = "fedagg_token"
_YEAR = 365 * 86_400.0


class TurnedAwayError(ConnectionError):
    """The server will not have this client, or their TLS does not match. Retrying will not help."""

    __module__ = "fedagg"


class RunFailedError(RuntimeError):
    """The server ended the run without completing it."""

    __module__ = "fedagg"


@dataclass(frozen=True)
class GlobalModel:
    """A model of the server's, and the round that made it. Unnamed tensors are "0", "1", ..."""

    parameters: list[NDArray[Any]]
    names: list[str]
    round: int
    is_final: bool


def start_client(
    server: str,
    client: Any,
    *,
    name: str | None = None,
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
    """Serves a Flower `NumPyClient` to the server at "HOST:PORT" until the run is over.

    `server` may also be a broker's "mqtt://HOST:PORT" or "mqtts://HOST:PORT", with a `run_id`.
    An exception in the client fails only its task. Raises ValueError for a bad argument,
    ConnectionError if no server answers in time, TurnedAwayError and RunFailedError.
    """
    from fedagg import _session  # On first use, since it loads gRPC.

    adapter = _Adapter(getattr(client, "numpy_client", client), on_model)
    options = _session.Options()
    options.server, options.name = _text("server", server), _text("name", name or "")
    options.tls, options.insecure = tls, insecure
    options.ca, options.certificate, options.key = ca or "", certificate or "", key or ""
    token = token or os.environ.get("FEDAGG_TOKEN") or adapter.token_in_properties()
    options.token = _text("token", token)
    options.run_id, options.s3 = _text("run_id", run_id or ""), _text("s3", s3 or "")
    password = mqtt_password or os.environ.get("FEDAGG_MQTT_PASSWORD", "")
    options.mqtt_password, options.s3_ca = _text("mqtt_password", password), s3_ca or ""
    options.connect_timeout = _seconds("connect_timeout", connect_timeout)
    options.reconnect_timeout = _seconds("reconnect_timeout", reconnect_timeout)
    if error := _session.run(options, adapter, on_model is not None):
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


def _failing_softly(method: Callable[_P, _T]) -> Callable[_P, _T | str]:
    @functools.wraps(method)
    def guarded(*arguments: _P.args, **keywords: _P.kwargs) -> _T | str:
        try:
            return method(*arguments, **keywords)
        except Exception as error:
            logging.getLogger("fedagg").exception("the client's %s failed", method.__name__)
            return f"{type(error).__name__}: {error}".encode(errors="replace").decode()

    return guarded


class _Adapter:
    """Answers with None what the user has not written, and with a string what failed."""

    def __init__(self, client: Any, on_model: Callable[[GlobalModel], object] | None) -> None:
        bases = {base.__name__ for base in type(client).__mro__ if _is_flowers(base)}
        if isinstance(client, type) or not hasattr(client, "fit") or "Client" in bases:
            raise ValueError(f"expected a NumPyClient, got {client!r}")
        self._client = client
        self._on_model = on_model
        self._early_properties: dict[str, Scalar] | str | None = None

    def token_in_properties(self) -> str:
        """That is where a client written for Flower's stream has it."""
        self._early_properties = properties = self.properties()
        token = properties.get(_TOKEN, "") if isinstance(properties, dict) else ""
        return token.decode(errors="replace") if isinstance(token, bytes) else str(token)

    @_failing_softly
    def properties(self) -> dict[str, Scalar] | str:
        early, self._early_properties = self._early_properties, None
        if early is not None:
            return early
        if not self._has("get_properties"):
            return {}
        return _scalars(self._client.get_properties(config={}))

    @_failing_softly
    def parameters(self) -> Sent | None:
        if not self._has("get_parameters"):
            return None
        return _to_send(self._client.get_parameters(config={}))

    @_failing_softly
    def fit(
        self, tensors: Received, config: dict[str, Scalar]
    ) -> tuple[Sent, int, dict[str, Scalar]] | None:
        if not self._has("fit"):
            return None
        result = self._client.fit(_arrays(tensors), config)
        parameters, examples, metrics = _triple(result, "parameters")
        return _to_send(parameters), examples, metrics

    @_failing_softly
    def evaluate(
        self, tensors: Received, config: dict[str, Scalar]
    ) -> tuple[float, int, dict[str, Scalar]] | None:
        if not self._has("evaluate"):
            return None
        loss, examples, metrics = _triple(self._client.evaluate(_arrays(tensors), config), "loss")
        return float(loss), examples, metrics

    def on_model(self, tensors: Received, round: int, is_final: bool) -> bool | str:
        def on_model() -> bool:
            if self._on_model is not None:
                names = [name for name, *_ in tensors]
                self._on_model(GlobalModel(_arrays(tensors), names, round, is_final))
            return True

        return on_model() if is_final else _failing_softly(on_model)()

    def _has(self, method: str) -> bool:
        """Flower's own base class has a stand-in for each."""
        function = getattr(self._client, method, None)
        return function is not None and not _is_flowers(function)


def _is_flowers(thing: object) -> bool:
    return (getattr(thing, "__module__", None) or "").startswith("flwr.")


def _triple(result: Any, first: str) -> tuple[Any, int, dict[str, Scalar]]:
    if not isinstance(result, tuple | list) or len(result) != 3:
        raise TypeError(f"it must return ({first}, num_examples, metrics)")
    examples = operator.index(result[1])
    if not -(2**63) <= examples < 2**63:
        raise ValueError(f"num_examples is over 64 bits: {examples}")
    return result[0], examples, _scalars(result[2])


def _scalars(values: Mapping[str, Any]) -> dict[str, Scalar]:
    scalars = {}
    for key, value in values.items():
        plain = value.item() if getattr(value, "ndim", None) == 0 else value
        if not isinstance(key, str) or not isinstance(plain, Scalar):
            raise TypeError(
                f"{key!r} is a {type(value).__name__}: names are strings, "
                "and values are numbers, booleans, strings or bytes"
            )
        if isinstance(plain, int) and not -(2**63) <= plain < 2**64:
            raise ValueError(f"{key!r} is over 64 bits")
        if any(
            isinstance(t, str) and t.encode(errors="replace").decode() != t for t in (key, plain)
        ):
            raise ValueError(f"{key!r} is not valid Unicode")
        scalars[key] = plain
    return scalars


def _arrays(tensors: Received) -> list[NDArray[Any]]:
    return [raw.view(_dtype(dtype)).reshape(shape) for _, dtype, shape, raw in tensors]


def _dtype(name: str) -> np.dtype[Any]:
    if name != "bfloat16":
        return np.dtype(name)
    try:
        dtype: np.dtype[Any] = np.dtype(importlib.import_module("ml_dtypes").bfloat16)
    except ImportError as error:
        raise ImportError("the model has bfloat16, for which NumPy needs ml_dtypes") from error
    return dtype


def _to_send(parameters: Any) -> Sent:
    """Of a list of arrays, or of a dict, which also names them."""
    named = parameters.items() if isinstance(parameters, Mapping) else enumerate(parameters)
    layout, raw = [], []
    for name, array in named:
        values, dtype, shape = _tensors.view(array, None)
        layout.append((str(name), dtype, shape))
        raw.append(np.asarray(values).reshape(-1).view(np.uint8))
    return layout, raw
