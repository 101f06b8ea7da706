"""What the server is told when a client's task raises an exception."""


class ShareableError(ValueError):
    """An error in fedagg's own words, which holds nothing that the site would not send anyway."""


def text_for_server(error: Exception, share_errors: bool) -> str:
    """The text of any other exception may quote the site's data, so it is sent only if asked."""
    if isinstance(error, ShareableError):
        text = str(error)
    elif share_errors:
        text = f"{type(error).__name__}: {error}"
    else:
        text = f"{type(error).__name__} (its text is only in the client's log)"
    return text.encode(errors="replace").decode()
