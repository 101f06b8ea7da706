from collections.abc import Sequence
from os import PathLike
from typing import Any

from fedagg._models import Received, Sent
from fedagg._scalars import Scalar, Value

def take_log() -> list[tuple[int, str]]: ...

class Error:
    message: str
    turned_away: bool
    run_failed: bool

class Options:
    server: str
    name: str
    tls: bool
    ca: str | PathLike[str]
    certificate: str | PathLike[str]
    key: str | PathLike[str]
    token: str
    insecure: bool
    run_id: str
    mqtt_password: str
    s3: str
    s3_ca: str | PathLike[str]
    share_errors: bool
    secure_aggregation: bool
    min_cohort: int
    connect_timeout: float
    reconnect_timeout: float

class Session:
    app_settings: dict[str, Value]
    ended: bool
    error: Error | None
    def __init__(self, options: Options, wants_models: bool, /) -> None: ...
    def next_call(self) -> tuple[str, tuple[object, ...]] | None: ...
    def answer(self, answer: object, /) -> None: ...
    def close(self) -> None: ...

class Call:
    method: str
    def take_arguments(self) -> tuple[Any, ...]: ...
    def answer(self, answer: object, /) -> None: ...

class TaskBatch:
    kind: str
    buffers: list[bool]
    def copy_model(self) -> Received | None: ...
    def tasks(self) -> list[tuple[int, dict[str, Scalar]]]: ...
    def answer(self, position: int, answer: object, /) -> None: ...

class Settings:
    log_format: str | None
    rounds: int
    seed: int | None
    keep_checkpoints: int
    min_clients: int
    clients_per_round: int | None
    concurrency: int | None
    max_cohort: int
    round_timeout: float
    deterministic: bool
    depends_on_timing: bool
    reads_properties: bool
    node_keys: str
    fit_config: dict[str, Scalar]
    evaluate_config: dict[str, Scalar]
    def flags(self) -> dict[str, tuple[str, bool]]: ...
    def read_file(self, path: str | PathLike[str], /) -> None: ...
    def set(self, flag: str, text: str, /) -> None: ...
    def set_list(self, flag: str, entries: Sequence[str], /) -> None: ...
    def set_pair(self, flag: str, key: str, value: Scalar, /) -> None: ...
    def add_hook(self, flag: str, function: str, /) -> None: ...
    def set_initial_model(self, model: Sent, /) -> None: ...
    def set_flower_plan(self, plan: str, host_script: str | None, /) -> None: ...
    def read_run_config(self) -> dict[str, Any]: ...
    def simulate(
        self,
        clients: int,
        devices: Sequence[tuple[dict[str, Value], float, float, float, float, float]],
        duration: float | None,
        fixed_settings: dict[str, str],
        /,
    ) -> None: ...

class Server:
    folder: str
    resumed_after: int | None
    resumes_at_evaluation: bool
    has_ended: bool
    def __init__(self, settings: Settings, modules: str, /) -> None: ...
    def is_already_complete(self) -> bool: ...
    def start(self) -> None: ...
    def next_host_call(self) -> Call | None: ...
    def next_hook_call(self) -> Call | None: ...
    def stop(self, reason: str, failed: bool, /) -> None: ...
    def close(self) -> None: ...
    def copy_model(self) -> Received | None: ...
    def read_rounds(self) -> bytes: ...
