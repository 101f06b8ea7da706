"""Runs the server and its clients through a schedule of faults, and writes a journal.

It checks nothing; checker.py does that. inject_faults.py starts this script, and passes the folder
that holds settings.json.
"""

import json
import re
import select
import signal
import sys
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from journal import Journal
from linux import IN_CREATE, IN_MODIFY, IN_MOVED_TO, FolderWatch
from network import HOSTS, Network
from phases import PhaseTracker
from processes import Processes
from schedule import Fault, make_schedule
from workload import FLOWER_CLIENTS, SERVER

# Faults overlap. Among this many pending faults, the first fault of each target waits for its
# phase.
LOOKAHEAD = 70
# If a fault's phase does not occur within this many commits, the fault is injected anyway.
MAX_COMMITS_WAITED_BY_CLIENT, MAX_COMMITS_WAITED_BY_SERVER = 3, 10
# The soak gives up if no round commits for this long.
MAX_SECONDS_WITHOUT_COMMIT = 90
POLL_SECONDS, FAST_POLL_SECONDS = 0.01, 0.0005
FLOWER_RESTART_SECONDS = 0.3
FLOWER_IDLE_SECONDS = 2
FINAL_MODEL_SECONDS = 3


class StalledError(Exception):
    pass


class Driver:
    def __init__(self, folder: Path) -> None:
        settings = json.loads((folder / "settings.json").read_text())
        self._pending = make_schedule(settings["seed"], settings["faults"])
        self._journal = Journal(folder / "driver.jsonl")
        self._network = Network()
        flags = [f"--rule={settings['rule']}", *settings["server_flags"]]
        self._processes = Processes(self._network, folder, settings["fedagg"], flags)
        self._watch = FolderWatch(
            {folder / "run": IN_MODIFY, folder / "run/checkpoints": IN_CREATE | IN_MOVED_TO}
        )
        self._tracker = PhaseTracker()
        # Each target's current fault, and the time at which the fault ends.
        self._active: dict[str, tuple[Fault, float]] = {}
        self._commits = 0
        self._committed_at = time.monotonic()
        self._commits_when_healed = dict.fromkeys(HOSTS, 0)
        self._flower_checked_at = dict.fromkeys(FLOWER_CLIENTS, time.monotonic())
        self._stopping = False

    def run(self) -> None:
        for host in HOSTS:
            self._processes.start(host)
        try:
            self._run_until(lambda: not self._pending and not self._active)
            enough = self._commits + 2
            self._run_until(lambda: self._commits >= enough)
            self._stop()
        except StalledError as error:
            self._journal.write("gave_up", reason=str(error))
        self._observe()
        self._journal.write("end")

    def _stop(self) -> None:
        self._stopping = True
        self._journal.write("stopping")
        with self._processes.ask_server_to_stop() as command:
            try:
                self._run_until(lambda: not self._processes.is_running(SERVER))
            finally:
                command.kill()
        # A native client that was not connected at the end would try to reconnect for an hour.
        deadline = time.monotonic() + FINAL_MODEL_SECONDS
        while not self._processes.all_ended() and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
            self._observe()
            self._supervise()

    def _run_until(self, done: Callable[[], bool]) -> None:
        pipes = (self._processes.server_output, self._processes.client_entries)
        sources = [self._watch.fileno(), *(pipe.fileno() for pipe in pipes)]
        while not done():
            if not self._processes.is_running(SERVER) and SERVER not in self._active:
                raise StalledError("the server has exited")
            if time.monotonic() - self._committed_at > MAX_SECONDS_WITHOUT_COMMIT:
                raise StalledError(f"no round committed for {MAX_SECONDS_WITHOUT_COMMIT} s")
            armed = self._armed()
            is_urgent = any(fault.aim == "aggregation" for fault in armed)
            is_urgent = is_urgent and self._tracker.aggregation_is_near(time.monotonic())
            select.select(sources, [], [], FAST_POLL_SECONDS if is_urgent else POLL_SECONDS)
            self._observe()
            if due := next(filter(self._is_due, armed), None):
                self._inject(due)
            self._heal()
            self._supervise()

    def _observe(self) -> None:
        for line in self._processes.client_entries.lines():
            entry = json.loads(line)
            self._tracker.on_client_event(entry["client"], entry["event"], entry["time"])
        self._tracker.on_traffic(self._network.traffic(), time.monotonic())
        # Read the lines first. The server prints a line only after it has changed the files.
        lines = self._processes.server_output.lines()
        for mask, name in self._watch.changes():
            self._tracker.on_file_change(mask, name)
            if mask & IN_CREATE and (found := re.match(r"(\d+)\.model\.", name)):
                self._journal.write("checkpoint_begun", round=int(found[1]))
        for line in lines:
            self._journal.write("line", text=line)
            self._tracker.on_line()
            if re.match(r"round +\S+  updates", line):
                self._commits += 1
                self._committed_at = time.monotonic()

    def _armed(self) -> list[Fault]:
        """Returns the faults that may be injected now.

        A target gets its next fault only after a round has committed since its previous fault
        ended.
        """
        first = {fault.target: fault for fault in reversed(self._pending[:LOOKAHEAD])}
        return [
            fault
            for fault in sorted(first.values(), key=lambda fault: fault.target != SERVER)
            if fault.target not in self._active
            and self._processes.is_running(fault.target)
            and self._commits > self._commits_when_healed[fault.target]
        ]

    def _phases(self, target: str) -> dict[str, float]:
        return self._tracker.phases(target, set(self._active), time.monotonic())

    def _is_due(self, fault: Fault) -> bool:
        waited = self._commits - self._commits_when_healed[fault.target]
        phases = self._phases(fault.target)
        on_server = fault.target == SERVER
        limit = MAX_COMMITS_WAITED_BY_SERVER if on_server else MAX_COMMITS_WAITED_BY_CLIENT
        is_overdue = waited > limit and bool(phases)
        return is_overdue or phases.get(fault.aim, -1) >= fault.progress

    def _inject(self, fault: Fault) -> None:
        """Injects the fault. The journal gets the phase seen just after it, even if the fault was
        aimed at another phase.
        """
        began = time.monotonic()
        if fault.kind == "cut":
            self._network.cut(fault.target)
        else:
            number = signal.SIGKILL if fault.kind == "kill" else signal.SIGSTOP
            self._processes.send(fault.target, number)
        self._observe()
        phases = self._phases(fault.target)
        phase = fault.aim if fault.aim in phases else next(iter(phases), "other")
        if fault.kind == "kill":
            self._processes.reap(fault.target)
            self._observe()
            self._tracker.on_exit(fault.target, began)
        self._journal.write("fault", time=began, phase=phase, **asdict(fault))
        self._pending.remove(fault)
        self._active[fault.target] = fault, began + fault.seconds

    def _heal(self) -> None:
        for target, (fault, end) in list(self._active.items()):
            if time.monotonic() < end:
                continue
            if fault.kind == "kill":
                self._processes.start(target)
            elif fault.kind == "cut":
                self._network.reconnect(target)
            elif self._processes.is_running(target):
                self._processes.send(target, signal.SIGCONT)
            self._journal.write("healed", number=fault.number)
            del self._active[target]
            self._commits_when_healed[target] = self._commits

    def _supervise(self) -> None:
        """Records exits, and restarts Flower's clients, which exit when disconnected."""
        now = time.monotonic()
        for host, status in self._processes.exits().items():
            self._journal.write("exit", host=host, status=status)
            self._tracker.on_exit(host, now)
        if self._stopping or SERVER in self._active:
            return
        for client in FLOWER_CLIENTS:
            if client not in self._active:
                self._supervise_flower(client, now)

    def _supervise_flower(self, client: str, now: float) -> None:
        quiet = now - max(self._tracker.last_heard(client), self._flower_checked_at[client])
        if not self._processes.is_running(client):
            if quiet > FLOWER_RESTART_SECONDS:
                self._processes.start(client)
                self._flower_checked_at[client] = now
        elif quiet > FLOWER_IDLE_SECONDS:
            self._flower_checked_at[client] = now
            # If a cut dropped the server's TCP reset, Flower would notice only after minutes.
            if not self._network.server_is_connected_to(client):
                self._processes.send(client, signal.SIGKILL)
                self._journal.write("half_open", host=client)


if __name__ == "__main__":
    Driver(Path(sys.argv[1])).run()
