"""Writes a run to an MLflow tracking server or database."""

import hashlib
import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

# MLflow reads these when it is imported. By default it reports its use to its makers, and it
# retries a server that does not answer for several minutes.
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "4")
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")

from mlflow import MlflowClient, MlflowException
from mlflow.entities import Metric, Param, Run, RunTag

from fedagg._track.errors import TrackerError
from fedagg._track.figures import safe_name
from fedagg._track.records import Prefix
from fedagg._track.tracker import RoundFigures

SOURCE_TAG = "fedagg.source"  # A digest of the run folder's path and the copy's name.
COPIED_TAG = "fedagg.copied"  # The size and the digest of the records that have been copied.
REPLACED_TAG = "fedagg.replaced_by"
STATE_TAG = "fedagg.state"
MAX_VALUE_LENGTH = 6000
STATUS_OF_STATE = {"complete": "FINISHED", "failed": "FAILED"}

_log = logging.getLogger("fedagg.track")


@contextmanager
def _reporting_errors() -> Iterator[None]:
    """MLflow passes on the exceptions of whichever database driver or HTTP library it uses."""
    try:
        yield
    except Exception as error:
        raise TrackerError(f"MLflow: {error}") from error


class MlflowTracker:
    """Keeps its progress in a tag of the MLflow run, so that a later copy adds only new rounds."""

    def __init__(self, run_folder: Path, uri: str, experiment: str, name: str) -> None:
        with _reporting_errors():
            self._client = MlflowClient(tracking_uri=uri, registry_uri=uri)
        self._experiment = experiment
        self._name = name
        self._source = hashlib.sha256(os.fsencode(f"{run_folder.resolve()}\0{name}")).hexdigest()
        self._run_id = ""
        self._start_milliseconds = 0

    @property
    def location(self) -> str:
        return f"the MLflow run {self._run_id} of the experiment {self._experiment}"

    @_reporting_errors()
    def begin(self, is_valid: Callable[[Prefix], bool]) -> int:
        experiment_id = self._find_or_create_experiment()
        found = self._client.search_runs([experiment_id], f"tags.`{SOURCE_TAG}` = '{self._source}'")
        earlier = next((run for run in found if REPLACED_TAG not in run.data.tags), None)
        if earlier is not None and is_valid(copied := _copied_prefix(earlier)):
            self._client.update_run(earlier.info.run_id, status="RUNNING")
            self._use(earlier)
            return copied.size
        tags = {SOURCE_TAG: self._source}
        self._use(self._client.create_run(experiment_id, tags=tags, run_name=self._name))
        if earlier is not None:
            self._mark_replaced(earlier)
        return 0

    @_reporting_errors()
    def write_settings(self, settings: Mapping[str, str]) -> None:
        """MLflow cannot change a parameter, so a setting that a resumed run changed is a tag."""
        stored = self._client.get_run(self._run_id).data
        values = {safe_name(name): value[:MAX_VALUE_LENGTH] for name, value in settings.items()}
        params = [Param(name, value) for name, value in values.items() if name not in stored.params]
        tags = [
            RunTag(tag, values.get(name, ""))
            for name, first in stored.params.items()
            if (tag := f"fedagg.changed.{name}") in stored.tags or values.get(name) != first
        ]
        self._client.log_batch(self._run_id, params=params, tags=tags, synchronous=True)

    @_reporting_errors()
    def write_rounds(self, rounds: Sequence[RoundFigures], prefix: Prefix) -> None:
        """If the copy is interrupted before the tag is set, the next copy sends the points again.

        They have the same timestamps then, and MLflow's database keeps only one of equal points.
        """
        metrics = [
            Metric(name, value, self._start_milliseconds + round(1000 * entry.elapsed), entry.round)
            for entry in rounds
            for name, value in entry.figures.items()
        ]
        self._client.log_batch(self._run_id, metrics=metrics, synchronous=True)
        copied = f"{prefix.size} {prefix.digest}"
        self._client.set_tag(self._run_id, COPIED_TAG, copied, synchronous=True)

    @_reporting_errors()
    def write_state(self, state: str) -> None:
        self._client.set_tag(self._run_id, STATE_TAG, state, synchronous=True)
        self._client.set_terminated(self._run_id, STATUS_OF_STATE.get(state, "KILLED"))

    def close(self) -> None:
        """Every write is synchronous, so nothing is left to send."""

    def _use(self, run: Run) -> None:
        self._run_id = run.info.run_id
        self._start_milliseconds = run.info.start_time

    def _find_or_create_experiment(self) -> str:
        if self._client.get_experiment_by_name(self._experiment) is None:
            try:
                return str(self._client.create_experiment(self._experiment))
            except MlflowException as error:
                # The copy of another run may have created the experiment in the meantime.
                if error.error_code != "RESOURCE_ALREADY_EXISTS":
                    raise
        experiment = self._client.get_experiment_by_name(self._experiment)
        assert experiment is not None
        return str(experiment.experiment_id)

    def _mark_replaced(self, run: Run) -> None:
        """MLflow cannot remove points, and the old run may be the only record of its results."""
        _log.warning(
            "the folder no longer has all the rounds of the MLflow run %s, so a new run is made",
            run.info.run_id,
        )
        self._client.set_tag(run.info.run_id, REPLACED_TAG, self._run_id, synchronous=True)
        status = "KILLED" if run.info.status == "RUNNING" else run.info.status
        self._client.update_run(run.info.run_id, status, f"{self._name} (replaced)")


def _copied_prefix(run: Run) -> Prefix:
    if COPIED_TAG not in run.data.tags:
        return Prefix()
    size, digest = run.data.tags[COPIED_TAG].split()
    return Prefix(int(size), digest)
