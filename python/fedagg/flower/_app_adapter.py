"""The adapter between a connection or a simulation and a Flower app."""

from typing import Any

from fedagg import _native, _scalars
from fedagg._adapter import Adapter, catch_errors
from fedagg._errors import ShareableError
from fedagg._models import Received, Sent, decode_model, encode_model
from fedagg._scalars import Scalar, Value
from fedagg.flower._app_client import AppClient
from fedagg.flower._records import Outcome


class AppAdapter(Adapter):
    _client: AppClient

    def token_in_properties(self) -> str:
        return ""

    def properties(self) -> dict[str, Value] | str:
        """This is a session's first task. A site with another app raises here, and so leaves."""
        self._client.use_settings(self.app_settings)
        return self._node_properties()

    @catch_errors
    def _node_properties(self) -> dict[str, Value]:
        return _scalars.properties(self._client.properties(self.app_settings))

    @catch_errors
    def plan(self) -> dict[str, Value] | None:
        self._client.use_settings(self.app_settings)
        text = self._client.plan()
        return None if text is None else {"plan": text}

    @catch_errors
    def parameters(self) -> Sent | None:
        self._client.use_settings(self.app_settings)
        arrays = self._client.parameters()
        return None if arrays is None else encode_model(arrays)

    @catch_errors
    def fit(
        self, received: Received, config: dict[str, Scalar]
    ) -> tuple[Sent, int, dict[str, Value]] | None:
        outcome = self._run("fit", received, config)
        return outcome and (encode_model(outcome.arrays), *_counts(outcome))

    @catch_errors
    def evaluate(
        self, received: Received, config: dict[str, Scalar]
    ) -> tuple[float | None, int, dict[str, Value]] | None:
        outcome = self._run("evaluate", received, config)
        return outcome and (
            None if outcome.loss is None else float(outcome.loss),
            *_counts(outcome),
        )

    def _run(self, kind: str, received: Received, config: dict[str, Any]) -> Outcome | None:
        self._client.use_settings(self.app_settings)
        model, ordered = decode_model(received)
        if not ordered:
            raise ShareableError(
                "a Flower app may take tensors by position, but the server's model records no "
                f"order: {_native.ORDER_ADVICE}"
            )
        return self._client.run(kind, model, config)


def _counts(outcome: Outcome) -> tuple[int, dict[str, Value]]:
    return _scalars.examples(outcome.examples), _scalars.metrics(outcome.metrics)
