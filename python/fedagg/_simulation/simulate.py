"""`simulate` runs a server over virtual clients."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, Any, Literal

from fedagg import _arguments
from fedagg._host import Host, Run, Start, run_server
from fedagg._keywords import Keywords
from fedagg._scalars import Value
from fedagg._simulation.attackers import Attackers
from fedagg._simulation.fleet import Fleet, checksum, list_devices
from fedagg._simulation.population import Population
from fedagg._simulation.progress import Progress
from fedagg._simulation.repeatable import seed_global_generators, using_global_generators
from fedagg._simulation.state_store import StateStore
from fedagg._simulation.tasks import ClientFactory
from fedagg._simulation.workers import LocalProcesses, ThisProcess, Workers
from fedagg.attacks import Attack

if TYPE_CHECKING:
    from fedagg._federation import TaskBatch

# The beginnings of the keywords that are about a network, which a simulation does not have.
_NETWORK_KEYWORDS = (
    *("listen", "on_listen", "certs", "tls_", "client_ca", "roster", "insecure", "mqtt", "s3"),
    *("run_id", "keepalive", "stall_timeout", "max_message_size", "max_clients", "metrics"),
)
_HOUR = 3600.0
_MAX_ROUNDS = 10**9


class _SimulationHost(Host):
    def __init__(
        self, open_population: Callable[[Start], Population], progress: Progress, keywords: Keywords
    ) -> None:
        self._open_population = open_population
        self._progress = progress
        self._seed = keywords.settings.seed or 0
        self._server_has_properties = keywords.settings.reads_properties
        self._rounds_done = 0

    def log(self, level: int, message: str) -> None:
        self._progress.log(level, message)

    def on_start(self, start: Start) -> None:
        self._rounds_done = start.resumed_after or 0
        self._population = self._open_population(start)
        self._progress.start(self._rounds_done)

    def on_attempt(self, rounds_done: int, line: str, figures: str) -> None:
        self._rounds_done = rounds_done
        self._progress.show_round(rounds_done, figures)

    def run_tasks(self, batch: "TaskBatch") -> None:
        self._population.run_tasks(batch)

    def before_call(self, *labels: object) -> None:
        # The rule is not told its round. The last attempt was reported before this round's fits.
        seed_global_generators(self._seed, *labels, self._rounds_done if labels == ("rule",) else 0)

    def complete_properties(self, name: str, reported: dict[str, Value]) -> dict[str, Value]:
        if self._server_has_properties:
            return reported
        return reported | self._population.properties_of(int(name)) | {"name": name}


def _collect(
    keywords: Mapping[str, Any], clients: int, has_fleet: bool, has_duration: bool
) -> Keywords:
    for name, value in keywords.items():
        if value is not None and name.startswith(_NETWORK_KEYWORDS):
            raise TypeError(f"simulate() has no keyword {name!r}, because it uses no network")
    collected = Keywords("simulate")
    collected.show_as("max-clients", "clients")
    # Waiting for a slow client at the end takes no real time.
    collected.apply({"min_clients": clients, "shutdown_timeout": _arguments.YEAR})
    collected.apply({"rounds": _MAX_ROUNDS if has_duration else None})
    collected.apply(keywords)
    settings = collected.settings
    for name in ("min_clients", "clients_per_round"):
        if (getattr(settings, name) or 0) > clients:
            raise ValueError(f"{name}={getattr(settings, name)} is over clients={clients}")
    if keywords.get("deterministic") is None and not (has_fleet or settings.depends_on_timing):
        collected.apply({"deterministic": True})
    if settings.deterministic:  # Such a run would turn away the clients beyond min_clients.
        collected.apply({"min_clients": clients})
        collected.show_as("min-clients", "clients")
    collected.apply({"max_clients": clients})
    return collected


def _open_workers(
    factory: ClientFactory, workers: object, resources: Mapping[str, float] | None
) -> Workers:
    if workers == "ray":
        from fedagg._simulation.ray_workers import RayCluster

        return RayCluster(factory, resources)
    if resources is not None:
        raise ValueError('client_resources needs workers="ray"')
    if workers is None:
        return ThisProcess(factory)
    if isinstance(workers, str):
        raise ValueError(f'workers must be a number of processes or "ray", not {workers!r}')
    return LocalProcesses(factory, _arguments.count("workers", workers, least=1))


def simulate(
    make_client: Callable[[int], Any],
    clients: int = 1000,
    *,
    workers: int | Literal["ray"] | None = None,
    attack: str | Attack | None = None,
    attackers: int | Iterable[int] | None = None,
    fleet: Fleet | None = None,
    duration: float | None = None,
    named: bool = False,
    threads: int = 1,
    client_resources: Mapping[str, float] | None = None,
    hook_timeout: float | None = None,
    allow_pickle: bool = False,
    progress: bool = True,
    **keywords: Any,
) -> Run:
    """Runs a federation of virtual clients, with the real server and without a network.

    The other keywords are those of `fedagg.serve`. Without `out`, nothing is written. The same
    `seed` gives the same model, byte for byte, however many workers there are.

    Args:
        make_client: `make_client(i)` returns client i, as `start_client` takes it. Its name is
            `str(i)`. It is made again for each task. Only its attribute `state` and its random
            generators are kept.
        clients: The number of clients.
        workers: None runs the clients on this thread. A number runs them in that many processes.
            "ray" runs them on the Ray cluster that this process is connected to, or can find.
        attack: sign-flip, gaussian, alie, ipm, mimic, min-max or min-sum. Or an object from
            `fedagg.attacks`, or a function like those.
        attackers: How many of the last clients attack, or a list of their indices.
        fleet: A `fedagg.Device` for each client, or a function from its index to one. Without it,
            every task takes no virtual time.
        duration: With `fleet`, no round starts after this many virtual seconds. `rounds` then has
            no default.
        named: Models reach the clients as dicts of arrays, not as lists.
        threads: How many threads NumPy and PyTorch may use for one client.
        client_resources: On Ray, what one client takes: `num_cpus` and `num_gpus`. The default is
            a CPU for each thread, and one GPU if the cluster has any.
        hook_timeout: How many real seconds one call of a hook may take. The default is an hour
            with `fleet`, and otherwise `round_timeout`.
        allow_pickle: Lets a resumed simulation load states that are more than plain data, such as
            objects of your own classes. That can run code from the folder `out`.
        progress: Shows a progress bar on standard error.

    Raises:
        As `fedagg.serve` does. An exception in `make_client` or in the attack is raised too. One in
        a client's method fails only that task.
    """
    if not callable(make_client):
        raise ValueError(f"make_client must be a function, not a {type(make_client).__name__}")
    clients = _arguments.count("clients", clients, least=1)
    hostile = Attackers.of(attack, attackers, clients)
    devices = [] if fleet is None else list_devices(fleet, clients)
    if duration is not None:
        if fleet is None:
            raise ValueError("duration needs a fleet, because no virtual time passes without one")
        duration = _arguments.seconds("duration", duration)
    collected = _collect(keywords, clients, fleet is not None, duration is not None)
    settings = collected.settings
    described = {"clients": str(clients)} | (hostile.describe() if hostile else {})
    if devices:
        described["fleet"] = checksum(devices)
    settings.simulate(clients, devices, duration, described)
    if hook_timeout is None:
        hook_timeout = settings.round_timeout if fleet is None else _HOUR
    hook_timeout = _arguments.seconds("hook_timeout", hook_timeout)

    seed = settings.seed or 0
    threads = _arguments.count("threads", threads, least=1)
    factory = ClientFactory(
        make_client, clients, named, seed, threads, workers is not None, settings.node_keys
    )
    with ExitStack() as stack:
        stack.enter_context(using_global_generators())
        pool = stack.enter_context(closing(_open_workers(factory, workers, client_resources)))
        rounds = None if settings.rounds == _MAX_ROUNDS else settings.rounds
        shown = stack.enter_context(closing(Progress(rounds, settings.log_format, progress)))

        def open_population(start: Start) -> Population:
            ahead = settings.concurrency + settings.max_cohort if settings.concurrency else 0
            states = StateStore(start, settings.keep_checkpoints, allow_pickle, ahead)
            stack.callback(states.close)
            return Population(pool, hostile, states, seed, shown.log)

        host = _SimulationHost(open_population, shown, collected)
        return run_server(collected, host, hook_timeout)
