"""Runs the C++ server on its own thread, and attends to it from the calling thread."""

import atexit
import json
import logging
import os
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedagg import _native
from fedagg._errors import RunFailedError
from fedagg._hooks import HookCaller, HookEnvironment, HookThread
from fedagg._keywords import Keywords
from fedagg._models import as_list_or_dict

if TYPE_CHECKING:
    from fedagg._federation import Server, TaskBatch


@dataclass(frozen=True)
class Run:
    """The result of `serve` or `simulate`."""

    __module__ = "fedagg"

    model: Any = field(repr=False)
    """The final model: a dict of arrays if its tensors have names, and otherwise a list."""
    rounds: list[dict[str, Any]] = field(repr=False)
    """The records of rounds.jsonl: one for each attempt, also from before the run was resumed."""
    out: Path | None
    """The run folder, or None for a simulation that has none."""


@dataclass(frozen=True)
class Start:
    """Where a run starts."""

    out: Path | None
    resumed_after: int | None  # The round of its checkpoint, or None for a new run.
    is_at_evaluation: bool  # That round's evaluation had not ended, so it comes first.


class Host(HookEnvironment):
    """Has a method for each call that the server makes to the calling thread."""

    def log(self, level: int, message: str) -> None:
        raise NotImplementedError

    def on_start(self, start: Start) -> None: ...
    def on_listen(self, address: str) -> None: ...
    def on_fleet(self, table: str) -> None: ...
    def on_attempt(self, rounds_done: int, line: str, figures: str) -> None: ...
    def run_tasks(self, batch: "TaskBatch") -> None: ...


def _parse_rounds(text: bytes) -> list[dict[str, Any]]:
    records = []
    for line in text.decode("utf-8-sig").split("\n"):
        if line.strip():
            records.append(record := json.loads(line))
            # Every record lists most of the fleet, so the records share their strings.
            for names in record["selection"]["passed_over"].values():
                names[:] = map(sys.intern, names)
    return records


class _Supervisor:
    def __init__(self, keywords: Keywords, host: Host, hook_timeout: float) -> None:
        from fedagg import _federation

        self._take_log = _federation.take_log
        self._translate = keywords.translate
        self._host = host
        modules = os.path.dirname(_native.__file__)
        try:
            self.server: Server = _federation.Server(keywords.settings, modules)
        except ValueError as error:
            raise ValueError(self._translate(str(error))) from None
        finally:
            self.pass_on_log()
        caller = HookCaller(keywords, host)
        self._hooks = HookThread(self.server, caller, hook_timeout, self._translate)

    def pass_on_log(self) -> None:
        for level, message in self._take_log():
            self._host.log(level, self._translate(message) if "--" in message else message)

    def run(self) -> None:
        """Returns when the server has ended. Raises what has stopped it."""
        self.server.start()
        try:
            self._hooks.start()
            failure = self._answer_calls()
        except BaseException as error:
            self._stop_for(error)
            raise
        finally:
            if hook := self._hooks.finish():
                self._host.log(
                    logging.WARNING, f"the {hook} hook is still running, and is left behind"
                )
        if self._hooks.error is not None:
            raise self._hooks.error
        if failure is not None:
            raise RunFailedError(self._translate(failure))

    def _answer_calls(self) -> str | None:
        """Returns the error with which the run ended, if any."""
        while True:
            call = self.server.next_host_call()
            self.pass_on_log()
            self._hooks.check_deadline()
            if call is None:
                continue
            if call.method == "on_end":
                failure: str | None = call.take_arguments()[0]
                return failure
            getattr(self._host, call.method)(*call.take_arguments())
            call.answer(None)

    def _stop_for(self, error: BaseException) -> None:
        """Waits for clients to leave, as after SIGINT. A second Ctrl-C ends that wait."""
        if isinstance(error, Exception):
            self.server.stop(f"the program raised {type(error).__name__}", True)
        else:
            self.server.stop(f"stopped by {type(error).__name__}", False)
        while not self.server.has_ended:
            self.server.next_host_call()
            self.pass_on_log()


def _result(server: "Server", out: Path | None) -> Run:
    model = server.copy_model()
    arrays = None if model is None else as_list_or_dict(model)
    return Run(arrays, _parse_rounds(server.read_rounds()), out)


def run_server(keywords: Keywords, host: Host, hook_timeout: float) -> Run:
    supervisor = _Supervisor(keywords, host, hook_timeout)
    server = supervisor.server
    out = Path(server.folder) if server.folder else None
    # On a daemon thread, the server must end before the process destroys its libraries.
    atexit.register(server.close)
    has_started = False
    try:
        if server.is_already_complete():
            host.log(logging.WARNING, f"nothing was run: {out} holds a complete run")
        else:
            host.on_start(Start(out, server.resumed_after, server.resumes_at_evaluation))
            has_started = True
            supervisor.run()
        return _result(server, out)
    except BaseException as error:
        if isinstance(error, RunFailedError) and error.run is None and server.has_ended:
            with suppress(RuntimeError, ValueError):  # The folder itself may be what has failed.
                error.run = _result(server, out)
        if has_started and out is not None and (out / "model.safetensors").exists():
            note = f"The run is saved. To continue with it, give out={str(out)!r}."
            if sys.version_info >= (3, 11):
                error.add_note(note)
            else:
                host.log(logging.WARNING, note)
        raise
    finally:
        server.close()
        atexit.unregister(server.close)
        supervisor.pass_on_log()
