"""The two kinds of error that `python -m fedagg.track` reports in one line."""


class InputError(Exception):
    """The user must fix the arguments, the run folder or the installation."""


class TrackerError(Exception):
    """The tracker could not be reached, or refused the data."""
