from os import PathLike

ORDER_ADVICE: str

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
    connect_timeout: float
    reconnect_timeout: float

class Session:
    ended: bool
    error: Error | None
    def __init__(self, options: Options, wants_models: bool, /) -> None: ...
    def next_call(self) -> tuple[str, tuple[object, ...]] | None: ...
    def answer(self, answer: object, /) -> None: ...
    def close(self) -> None: ...
