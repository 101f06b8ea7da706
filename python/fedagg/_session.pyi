from os import PathLike

class SessionError(ConnectionError): ...

class Options:
    server: str
    name: str
    tls: bool
    ca: str | PathLike[str]
    certificate: str | PathLike[str]
    key: str | PathLike[str]
    token: str
    insecure: bool
    connect_timeout: float
    reconnect_timeout: float

def run(options: Options, adapter: object, wants_models: bool, /) -> None: ...
