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
    connect_timeout: float
    reconnect_timeout: float

def run(options: Options, adapter: object, wants_models: bool, /) -> Error | None: ...
