"""Copies a run's curves and settings to TensorBoard or MLflow, and follows a live run."""

import argparse
import logging
import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from fedagg._track.errors import InputError, TrackerError
from fedagg._track.follow import Options, follow
from fedagg._track.run_folder import check_is_run_folder
from fedagg._track.tracker import Tracker

_log = logging.getLogger("fedagg.track")


def _parse(words: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m fedagg.track",
        description=__doc__,
        epilog="Example: python -m fedagg.track run1 --tensorboard logs",
    )
    parser.add_argument("run", metavar="RUN", help="the run folder")
    target = parser.add_mutually_exclusive_group(required=True)
    target.add_argument("--tensorboard", metavar="DIR", help="write event files into DIR/NAME")
    target.add_argument("--mlflow", metavar="URI", help="a tracking server, or sqlite:///FILE")
    parser.add_argument("--name", help="the run's name in the tracker [the folder's name]")
    parser.add_argument("--experiment", metavar="NAME", help="the MLflow experiment [fedagg]")
    parser.add_argument(
        "--clients", metavar="N", type=int, default=20, help="clients with their own curves [20]"
    )
    parser.add_argument(
        "--idle-timeout",
        metavar="SECONDS",
        type=float,
        default=30,
        help="how long to follow a run that has no server in sight and no new record [30]",
    )
    parser.add_argument("--once", action="store_true", help="copy what is there, and exit")
    arguments = parser.parse_args(words)
    for name in ("run", "tensorboard", "mlflow", "name", "experiment"):
        if getattr(arguments, name) == "":
            parser.error(f"{'RUN' if name == 'run' else '--' + name} is empty")
    if arguments.experiment and not arguments.mlflow:
        parser.error("--experiment is only for --mlflow")
    if arguments.clients < 0:
        parser.error("--clients must be 0 or more")
    if not arguments.idle_timeout >= 0:
        parser.error("--idle-timeout must be 0 or more")
    return arguments


def _open_tracker(folder: Path, arguments: argparse.Namespace) -> Tracker:
    """Imports only the library that is needed."""
    name = arguments.name or folder.resolve().name
    try:
        if arguments.tensorboard:
            from fedagg._track.to_tensorboard import TensorBoardTracker

            return TensorBoardTracker(folder, Path(arguments.tensorboard, name.lstrip("/")))
        from fedagg._track.to_mlflow import MlflowTracker

        return MlflowTracker(folder, arguments.mlflow, arguments.experiment or "fedagg", name)
    except ImportError as error:
        extra = "tensorboard" if arguments.tensorboard else "mlflow"
        raise InputError(f"{error}; --{extra} needs: pip install 'fedagg[{extra}]'") from error


def _copy(arguments: argparse.Namespace) -> None:
    folder = Path(arguments.run)
    check_is_run_folder(folder)
    options = Options(arguments.clients, arguments.idle_timeout, arguments.once)
    with closing(_open_tracker(folder, arguments)) as tracker:
        outcome = follow(folder, tracker, options)
    print(f"copied up to round {outcome.round}; the run's state is {outcome.state}")


def main(words: Sequence[str] | None = None) -> int:
    """Runs the command, and returns its exit status."""
    arguments = _parse(words)
    _log.handlers = [logging.StreamHandler()]
    _log.propagate = False
    _log.setLevel(logging.INFO)
    try:
        _copy(arguments)
    except KeyboardInterrupt:
        _log.warning("interrupted; the same command continues the copy")
        return 130
    except (InputError, TrackerError, OSError) as error:
        _log.error("error: %s", error)
        return 2 if isinstance(error, InputError) else 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
