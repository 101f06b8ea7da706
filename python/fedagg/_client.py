"""Runs a Flower NumPyClient or ClientApp over the native protocol."""

import atexit
import os
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from fedagg import _arguments
from fedagg._adapter import Adapter, GlobalModel, adapt
from fedagg._errors import RunFailedError

if TYPE_CHECKING:
    from fedagg._federation import Session


class TurnedAwayError(ConnectionError):
    """The server refused this client, or their TLS settings do not match. Do not retry."""

    __module__ = "fedagg"


def start_client(
    server: str,
    client: Any,
    *,
    name: str | None = None,
    named: bool = False,
    share_errors: bool = False,
    secure_aggregation: bool = False,
    min_cohort: int | None = None,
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
            returns a dict, each model arrives with that dict's keys and order. Or a Flower
            `ClientApp`, alone or in a `fedagg.flower.AppClient`.
        name: This client's name. The default is the name of its credential, or its `name`
            property, or a name that the server chooses.
        named: Models arrive as dicts of arrays, not as lists.
        share_errors: Also sends an exception's text to the server. The text may quote your data.
        secure_aggregation: Refuses to train unless the server has secure aggregation. Without
            this, the client still takes part in it.
        min_cohort: The same, and the client never helps to unmask a sum of fewer clients.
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
    from fedagg import _federation  # Imported on first use, because it loads gRPC.

    for argument, value in {
        "share_errors": share_errors,
        "secure_aggregation": secure_aggregation,
    }.items():
        if not isinstance(value, bool):  # The string "false" would count as true.
            raise ValueError(f"{argument} must be True or False, not {value!r}")
    adapter = adapt(client, on_model, named, share_errors)
    options = _federation.Options()
    options.server, options.name = _text("server", server), _text("name", name or "")
    options.tls, options.insecure, options.share_errors = tls, insecure, share_errors
    options.secure_aggregation = secure_aggregation
    if min_cohort is not None:
        options.min_cohort = _arguments.count("min_cohort", min_cohort, least=2)
    options.ca, options.certificate, options.key = ca or "", certificate or "", key or ""
    token = token or os.environ.get("FEDAGG_TOKEN") or adapter.token_in_properties()
    options.token = _text("token", token)
    options.run_id, options.s3 = _text("run_id", run_id or ""), _text("s3", s3 or "")
    password = mqtt_password or os.environ.get("FEDAGG_MQTT_PASSWORD", "")
    options.mqtt_password, options.s3_ca = _text("mqtt_password", password), s3_ca or ""
    options.connect_timeout = _arguments.seconds("connect_timeout", connect_timeout)
    options.reconnect_timeout = _arguments.seconds("reconnect_timeout", reconnect_timeout)
    session = _federation.Session(options, on_model is not None)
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


def _serve(session: "Session", adapter: Adapter) -> None:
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


def _answer_next_call(session: "Session", adapter: Adapter) -> None:
    """This is a separate function so that each model is freed when its call ends."""
    if call := session.next_call():
        adapter.app_settings = session.app_settings
        answer = getattr(adapter, call[0])(*call[1])
        del call  # The session copies the answer, and can now use the received model's memory.
        session.answer(answer)
