"""The ClientApp with which a SuperNode answers the server's questions, in a run of its own."""

from typing import Any

from flwr.app import ArrayRecord, ConfigRecord, Context, Message, RecordDict
from flwr.clientapp import ClientApp

from . import site

app = ClientApp()


def _capture(message: Message, context: Context) -> Any:
    from .server_app import capture_start, load_object  # Properties must not wait for this import.

    server_app = load_object(str(message.content["config"]["serverapp"]))
    return capture_start(
        server_app, Context(context.run_id, 1, {}, RecordDict(), context.run_config)
    )


def _client_app(message: Message) -> Any:
    from .server_app import load_object

    return load_object(str(message.content["config"]["clientapp"]))


def _reply(message: Message, record: ArrayRecord | ConfigRecord) -> Message:
    return Message(RecordDict({"answer": record}), reply_to=message)


@app.query("properties")
def properties(message: Message, context: Context) -> Message:
    own = site.node_properties(context.node_config, message.content["config"])
    return _reply(message, ConfigRecord(site.hardware() | own))


@app.query("plan")
def plan(message: Message, context: Context) -> Message:
    from .plan import plan_as_json

    rounds: Any = message.content["config"].get("rounds")
    text = plan_as_json(lambda: _capture(message, context), rounds, lambda: _client_app(message))
    return _reply(message, ConfigRecord({"plan": text}))


@app.query("parameters")
def parameters(message: Message, context: Context) -> Message:
    if (arrays := _capture(message, context).arrays) is not None:
        return _reply(message, arrays)
    message.metadata.message_type = "get_parameters"
    client_app = _client_app(message)
    message.content = RecordDict({"getparametersins.config": ConfigRecord()})
    reply: Message = client_app(message, context)
    return reply
