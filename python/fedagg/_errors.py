"""The errors of a run, and what the server is told when a client's task raises an exception."""

from typing import Any


class RunFailedError(RuntimeError):
    """The server ended the run without completing it."""

    __module__ = "fedagg"

    run: Any = None
    """From `serve` and `simulate`: the `fedagg.Run` as far as it came."""


class ShareableError(ValueError):
    """An error that fedagg wrote. Its text holds only what the site would send anyway."""


def text_for_server(error: Exception, share_errors: bool) -> str:
    """Returns the text that the server may see.

    Any exception except a ShareableError may quote the site's data. Its text is sent only with
    `share_errors`.
    """
    if isinstance(error, ShareableError):
        text = str(error)
    elif share_errors:
        text = f"{type(error).__name__}: {error}"
    else:
        text = f"{type(error).__name__} (its text is only in the client's log)"
    return text.encode(errors="replace").decode()
