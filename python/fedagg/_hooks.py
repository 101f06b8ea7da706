"""Calls the user's hooks for the server, on a thread of their own."""

import contextvars
import ctypes
import json
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from fedagg import _scalars
from fedagg._keywords import Hook, Keywords
from fedagg._models import Received, as_list_or_dict
from fedagg._rule import NativeUpdates, apply_rule
from fedagg._scalars import Scalar, Value

if TYPE_CHECKING:
    from fedagg._federation import Call, Server

# These are keys of clients.json, in the order in which server_hooks.cc gives their values.
_HISTORY_KEYS = (
    *("joins", "selected", "accepted", "rejected", "late", "used", "last_used", "last_selected"),
    *("failures", "fit_seconds", "utility", "class"),
)
Described = tuple[str, dict[str, Value], tuple[Any, ...]]


# How long a run that has ended waits for a hook that is inside a library's call.
_STOP_SECONDS = 3


class _RunEnded(BaseException):
    """Is raised in a hook that is still running when its run has ended."""


class ClientInfo:
    """A client, as a hook sees it."""

    __module__ = "fedagg"

    def __init__(self, described: Described, environment: "HookEnvironment") -> None:
        self.name, self._reported, self._history = described
        self._environment = environment

    def __repr__(self) -> str:
        return f"<fedagg.ClientInfo {self.name!r}>"

    @cached_property
    def properties(self) -> dict[str, Value]:
        """What the client reported about itself and its hardware."""
        return self._environment.complete_properties(self.name, self._reported)

    @cached_property
    def history(self) -> dict[str, Any]:
        """What the client has done in this run, with the keys of clients.json."""
        return dict(zip(_HISTORY_KEYS, self._history, strict=True))


class HookEnvironment:
    """What hooks need from the kind of run that they are in. This class is for real clients."""

    def before_call(self, *labels: object) -> None:
        """Called before each hook. The labels identify the call within the run."""

    def complete_properties(self, name: str, reported: dict[str, Value]) -> dict[str, Value]:
        return reported


class HookCaller:
    """Has a method for each call of the server. It converts arguments and checks results."""

    def __init__(self, keywords: Keywords, environment: HookEnvironment) -> None:
        self._hooks: Mapping[str, Hook] = keywords.hooks
        self._max_cohort = keywords.settings.max_cohort
        self._environment = environment

    def _call(self, hook: str, round: int, argument: object, *labels: object) -> Any:
        self._environment.before_call(hook, round, *labels)
        return self._hooks[hook](round, argument)

    def _configure(self, hook: str, round: int, described: Described) -> dict[str, Scalar]:
        client = ClientInfo(described, self._environment)
        config = self._call(hook, round, client, client.name)
        try:
            return _scalars.config(config)
        except (TypeError, ValueError) as error:
            raise ValueError(f"the result of {hook}: {error}") from None

    def fit_config(self, round: int, described: Described) -> dict[str, Scalar]:
        return self._configure("fit_config", round, described)

    def evaluate_config(self, round: int, described: Described) -> dict[str, Scalar]:
        return self._configure("evaluate_config", round, described)

    def select(self, round: int, described: list[Described]) -> set[str]:
        clients = [ClientInfo(entry, self._environment) for entry in described]
        offered = {client.name for client in clients}
        chosen = self._call("select", round, clients)
        if isinstance(chosen, str | bytes) or not isinstance(chosen, Iterable):
            raise ValueError(f"select must return a list of names, not {chosen!r}")
        names = [entry.name if isinstance(entry, ClientInfo) else entry for entry in chosen]
        for name in names:
            if not isinstance(name, str) or name not in offered:
                raise ValueError(f"select returned {name!r}, which is no name among its clients")
        if len(cohort := set(map(str, names))) > self._max_cohort:
            raise ValueError(
                f"select returned {len(cohort)} clients, but clients_per_round allows "
                f"{self._max_cohort}"
            )
        return cohort

    def evaluate(self, round: int, model: Received) -> dict[str, Value]:
        metrics = self._call("evaluate", round, as_list_or_dict(model))
        if metrics is not None and not isinstance(metrics, Mapping):
            raise ValueError(f"evaluate must return a dict of metrics, not {metrics!r}")
        return _scalars.metrics(metrics or {})

    def on_round(self, line: str) -> None:
        record = json.loads(line)
        self._environment.before_call("on_round", record["round"])
        self._hooks["on_round"](record)

    def rule(self, updates: NativeUpdates) -> None:
        self._environment.before_call("rule")
        apply_rule(self._hooks["rule"], True, updates)


class HookThread:
    """Answers the server's calls to hooks. The first failure stops the run.

    The thread is a daemon, because a hook that misses its deadline may never return.
    """

    def __init__(
        self, server: "Server", caller: HookCaller, timeout: float, translate: Callable[[str], str]
    ) -> None:
        self.error: BaseException | None = None
        self._server = server
        self._caller = caller
        self._timeout = timeout
        self._translate = translate
        self._running: tuple[str, float] | None = None  # The hook, and the time when it began.
        self._is_finished = False
        context = contextvars.copy_context()
        self._thread = threading.Thread(
            target=context.run, args=(self._serve,), name="fedagg hooks", daemon=True
        )

    def start(self) -> None:
        self._thread.start()

    def finish(self) -> str | None:
        """Call it after the run has ended. Returns the name of a hook that has not stopped.

        A hook that is still running gets an exception when it next runs Python code. Otherwise
        it could run beside the hooks of the next run, or while the process exits.
        """
        self._is_finished = True
        if self._running is not None:
            thread = ctypes.c_ulong(self._thread.ident or 0)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(_RunEnded))
        if self._thread.is_alive():
            self._thread.join(_STOP_SECONDS)
        running = self._running
        return running[0] if running is not None and self._thread.is_alive() else None

    def check_deadline(self) -> None:
        """Another thread must call this regularly."""
        running = self._running
        if running is not None and time.monotonic() - running[1] > self._timeout:
            reason = f"the {running[0]} hook did not return within {self._timeout:g} s"
            self._fail(TimeoutError(f"{reason}; hook_timeout allows more"), reason)

    def _serve(self) -> None:
        with suppress(_RunEnded):
            while self.error is None and not (self._is_finished or self._server.has_ended):
                self._answer(self._server.next_hook_call())

    def _answer(self, call: "Call | None") -> None:
        if call is None:
            return
        self._running = call.method, time.monotonic()
        try:
            result = getattr(self._caller, call.method)(*call.take_arguments())
            self._running = None
            try:
                call.answer(result)
            except ValueError as error:
                raise ValueError(self._translate(str(error))) from None
        except BaseException as error:
            self._running = None
            # Clients may be told the reason, so it leaves out the exception's text.
            self._fail(error, f"the {call.method} hook raised {type(error).__name__}")

    def _fail(self, error: BaseException, reason: str) -> None:
        if self.error is None and not self._is_finished:
            self.error = error
            self._server.stop(reason, not isinstance(error, KeyboardInterrupt))
