"""Runs a Flower ClientApp as a client of fedagg."""

import logging
import os
import secrets
import time
from collections.abc import Mapping
from typing import Any

from flwr.app import ConfigRecord, Context, Message, Metadata, RecordDict
from flwr.clientapp import ClientApp

from fedagg._errors import ShareableError
from fedagg._names import Arrays
from fedagg.flower._agent import plan, site
from fedagg.flower._agent.server_app import Start, capture_start
from fedagg.flower._project import Config, Project, flatten
from fedagg.flower._records import (
    LegacyRecords,
    MessageRecords,
    Outcome,
    from_plain_data,
    to_arrays,
    to_plain_data,
)

_SERVER_NODE = 1
_MESSAGE_SECONDS = 30 * 24 * 3600
_RUN_CONFIG = "config."  # In the server's settings, this starts the keys of the run configuration.


class AppClient:
    """A Flower app at one site, for `fedagg.start_client` or `fedagg.simulate`.

    Args:
        app: The path of the app's folder or .fab file, or a ClientApp. Only with a path can this
            client give the server the plan of the app's ServerApp.
        node_config: This site's `context.node_config`.
        run_config: Entries for `context.run_config`. A server with --flower-app replaces them.
        own_code: Lets the app's Python files differ from those of a server with --flower-app.
    """

    __module__ = "fedagg.flower"

    def __init__(
        self,
        app: str | os.PathLike[str] | ClientApp,
        node_config: Mapping[str, Any] | None = None,
        run_config: Mapping[str, Any] | None = None,
        *,
        own_code: bool = False,
    ) -> None:
        self._project = None if isinstance(app, ClientApp) else Project(app)
        self._app: Any = self._project.load("clientapp") if self._project else app
        if not isinstance(self._app, ClientApp):
            raise ValueError(f"the clientapp of {app} is a {type(self._app).__name__}")
        config = (self._project.run_config if self._project else {}) | flatten(run_config or {})
        node_id = _SERVER_NODE + 1 + secrets.randbits(62)
        self.context = Context(0, node_id, flatten(node_config or {}), RecordDict(), config)
        self._own_code = own_code
        self._has_server_app = self._project is not None  # Whether it has the server's ServerApp.
        self._settings: Mapping[str, Any] = {}
        self._series_id = 0
        self._start: Start | None = None

    @property
    def state(self) -> dict[str, Any]:
        """The app's `context.state` as plain data, for a simulation to keep between tasks."""
        return to_plain_data(self.context.state)

    @state.setter
    def state(self, state: dict[str, Any]) -> None:
        self.context.state = from_plain_data(state)

    def use_settings(self, settings: Mapping[str, Any]) -> None:
        """Takes what a server sends with each task. Raises ValueError if it runs another app."""
        self._settings = settings if "id" in settings else {}
        if not self._settings:
            return
        old, state = self.context, self.context.state
        if old.run_id != settings["run_id"]:
            self._check_same_app(settings)
            self._start = None
        if self._series_id not in (0, settings["series_id"]):
            state = RecordDict()  # Another run has taken the place of the last one.
        run_config = _run_config_in(settings)
        self.context = Context(settings["run_id"], old.node_id, old.node_config, state, run_config)
        self._series_id = settings["series_id"]

    def properties(self, settings: Mapping[str, Any]) -> Config:
        return site.node_properties(self.context.node_config, settings)

    def plan(self) -> str | None:
        if not self._has_server_app:
            return None
        return plan.plan_as_json(self._capture, self._settings.get("rounds"), lambda: self._app)

    def parameters(self) -> Arrays | None:
        """Returns the ServerApp's first model, or else what the client's get_parameters gives."""
        if self._settings and self._project is not None:
            if not self._has_server_app:
                return None
            arrays, self._start = self._capture().arrays, None
            if arrays is not None:
                return to_arrays(arrays)
        if self._is_legacy():
            request = RecordDict({"getparametersins.config": ConfigRecord()})
            reply = self._call("get_parameters", request, "")
            return to_arrays(reply.array_records["getparametersres.parameters"]) or None
        raise ShareableError("a ClientApp has no first model: give the server --flower-app")

    def run(self, kind: str, model: Arrays, config: Mapping[str, Any]) -> Outcome | None:
        """Does a "fit" or an "evaluate". Returns None if the app has no code for that."""
        self._start = None  # It holds a model.
        message_type = "train" if kind == "fit" else kind
        if not self._is_legacy() and f"{message_type}.default" not in self._app._registered_funcs:
            return None
        records = LegacyRecords() if self._is_legacy() else MessageRecords(self._settings)
        request = records.request(kind, model, config)
        return records.outcome(kind, self._call(message_type, request, str(config["server_round"])))

    def _check_same_app(self, settings: Mapping[str, Any]) -> None:
        if self._project is None:
            return
        if settings["id"] != self._project.id:
            raise ValueError(f"this site has the app {self._project.id}, not {settings['id']}")
        self._has_server_app = self._project.has_same_server_app(settings)
        if not (files := self._project.files_unlike(settings)):
            return
        difference = f"this site's app differs from the server's in {', '.join(files)}"
        if not self._own_code:
            raise ValueError(
                f"{difference}: start it again with the same files, or with --own-code"
            )
        if not self._has_server_app:
            difference += ", so the plan and the first model must come from other sites"
        logging.getLogger("fedagg").warning("%s", difference)

    def _is_legacy(self) -> bool:
        return plan.has_client_fn(self._app)

    def _capture(self) -> Start:
        assert self._project is not None
        if self._start is None:
            run_config = dict(self.context.run_config)
            context = Context(self.context.run_id, _SERVER_NODE, {}, RecordDict(), run_config)
            self._start = capture_start(self._project.load("serverapp"), context)
        return self._start

    def _call(self, message_type: str, content: RecordDict, group: str) -> RecordDict:
        metadata = Metadata(
            run_id=self.context.run_id,
            message_id=secrets.token_hex(32),
            src_node_id=_SERVER_NODE,
            dst_node_id=self.context.node_id,
            reply_to_message_id="",
            group_id=group,
            created_at=time.time(),
            ttl=_MESSAGE_SECONDS,
            message_type=message_type,
        )
        message = Message(content=content, metadata=metadata)  # type: ignore[call-overload]
        reply: Message = self._app(message, self.context)
        if reply.has_error():
            raise RuntimeError(
                f"the app replied with error {reply.error.code}: {reply.error.reason}"
            )
        return reply.content


def _run_config_in(settings: Mapping[str, Any]) -> Config:
    keys = (key for key in settings if key.startswith(_RUN_CONFIG))
    return {key.removeprefix(_RUN_CONFIG): settings[key] for key in keys}
