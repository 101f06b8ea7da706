"""`serve` runs a server for real clients in this process."""

import logging
from collections.abc import Callable
from typing import Any

from fedagg import _arguments
from fedagg._host import Host, Run, Start, run_server
from fedagg._keywords import Keywords
from fedagg._log import ServerLog

_OWN_KEYWORDS = ("on_listen", "hook_timeout", "progress")  # These are not settings of the server.


class _Console(Host):
    def __init__(
        self,
        log: ServerLog,
        progress: bool,
        on_listen: Callable[[str], object] | None,
        on_start: Callable[[Start], None] | None,
    ) -> None:
        self._log = log
        self._progress = progress
        self._on_listen = on_listen
        self._on_start = on_start

    def on_start(self, start: Start) -> None:
        if self._on_start is not None:
            self._on_start(start)

    def log(self, level: int, message: str) -> None:
        self._log.emit(level, message)

    def on_listen(self, address: str) -> None:
        if self._on_listen is not None:
            self._on_listen(address)

    def on_fleet(self, table: str) -> None:
        if self._progress:
            print(table, end="", flush=True)

    def on_attempt(self, rounds_done: int, line: str, figures: str) -> None:
        if self._progress:
            print(line, end="", flush=True)


def serve(
    *,
    on_listen: Callable[[str], object] | None = None,
    hook_timeout: float | None = None,
    progress: bool = True,
    **keywords: Any,
) -> Run:
    """Runs a fedagg server in this process, and returns when the run is over.

    Every flag of `fedagg serve` is a keyword, with _ in place of -. A time is in seconds, a list
    is a list, and KEY=VALUE pairs are a dict. The keywords below also take other values.

    Hooks run one at a time, on a thread of their own. If one raises an exception or misses its
    deadline, the run stops so that it can be resumed, and this function raises that exception.
    Ctrl-C stops the run in the same way.

    Keyword Args:
        initial_model: A path, or a list or dict of arrays.
        rule: A name, or `rule(updates)`. See `fedagg.Updates`.
        fit_config: A dict, or `fit_config(round, client)`, which returns one for that client. The
            client is a `fedagg.ClientInfo`.
        evaluate_config: The same, for evaluations.
        select: A name, or `select(round, clients)`, which returns the names of the cohort.
        evaluate: `evaluate(round, model)`, which returns a dict of metrics.
        on_round: `on_round(record)`, which gets each line of rounds.jsonl as a dict.
        on_listen: `on_listen(address)`, which is called on this thread when clients can join.
        hook_timeout: How many seconds one call of a hook may take. The default is `round_timeout`.
        progress: Prints the clients and a line for each round. If false, only warnings are shown.

    Raises:
        TypeError: A keyword is unknown.
        ValueError: A setting is invalid.
        RunFailedError: The run could not be completed.
        TimeoutError: A hook missed its deadline.
    """
    own = {"on_listen": on_listen, "hook_timeout": hook_timeout, "progress": progress}
    return serve_with("serve", keywords | own)


def collect(function: str, keywords: dict[str, Any]) -> Keywords:
    """Checks the keywords of `serve`, for a function of this name."""
    collected = Keywords(function)
    collected.apply({key: value for key, value in keywords.items() if key not in _OWN_KEYWORDS})
    return collected


def serve_with(
    function: str,
    keywords: dict[str, Any],
    flower_plan: str | None = None,
    host_script: str | None = None,
    on_start: Callable[[Start], None] | None = None,
) -> Run:
    """Does what `serve` does. `on_start` is called before any hook."""
    collected = collect(function, keywords)
    settings = collected.settings
    if flower_plan is not None:
        settings.set_flower_plan(flower_plan, host_script)
    if (timeout := keywords.get("hook_timeout")) is None:
        timeout = settings.round_timeout
    progress = keywords.get("progress", True)
    log = ServerLog(settings.log_format, logging.INFO if progress else logging.WARNING)
    console = _Console(log, progress, keywords.get("on_listen"), on_start)
    return run_server(collected, console, _arguments.seconds("hook_timeout", timeout))
