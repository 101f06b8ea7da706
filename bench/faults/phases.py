"""Infers the current phases from outside the server, so that a fault can be aimed at a phase.

| Phase | Lasts |
|---|---|
| download, upload | While a model's bytes move on the client's link |
| fit, evaluation | While the client is in that method |
| aggregation | From the last byte of the last update until the checkpoint's first file appears |
| commit | From then until the checkpoint's manifest gets its final name |
| record | From the append to rounds.jsonl until the round's line is printed |
"""

from dataclasses import dataclass, field

from linux import IN_CREATE, IN_MODIFY, IN_MOVED_TO
from workload import CLIENTS, EVALUATE_SECONDS, FIT_SECONDS, MIN_CLIENTS, MODEL_BYTES, SERVER

# Fewer bytes than this between two polls are pings and acknowledgements, and not a transfer.
BULK_BYTES = 8192
TRANSFER_PAUSE = 0.05
AGGREGATION_SECONDS = 0.003
# If no checkpoint starts within this time after the last update, the server is waiting for another
# client.
MAX_AGGREGATION_SECONDS = 0.01


@dataclass
class Direction:
    """The traffic in one direction of a client's link."""

    total: int = 0
    start: int = 0
    moved_at: float = 0

    def count(self, total: int, now: float) -> None:
        if total - self.total >= BULK_BYTES:
            self.moved_at = now
        self.total = total

    def progress(self) -> float:
        return (self.total - self.start) / MODEL_BYTES

    def is_moving(self, now: float) -> bool:
        return now - self.moved_at < TRANSFER_PAUSE and self.progress() > 0.02


@dataclass
class ClientState:
    last_event: str = "joined"
    since: float = 0
    sent: Direction = field(default_factory=Direction)
    received: Direction = field(default_factory=Direction)

    def phases(self, now: float) -> dict[str, float]:
        if self.last_event == "fit":
            return {"fit": (now - self.since) / FIT_SECONDS}
        if self.last_event == "evaluate":
            return {"evaluation": (now - self.since) / EVALUATE_SECONDS}
        ways = {"upload": self.sent, "download": self.received}
        return {
            phase: way.progress()
            for phase, way in ways.items()
            if way.is_moving(now) and way.progress() < 1
        }


class PhaseTracker:
    def __init__(self) -> None:
        self._clients = {name: ClientState() for name in CLIENTS}
        self._uploaded_at: dict[str, float] = {}
        self._writing: dict[str, float] = {}

    def on_client_event(self, client: str, event: str, time: float) -> None:
        state = self._clients[client]
        state.last_event, state.since = event, time
        state.sent.start, state.received.start = state.sent.total, state.received.total

    def on_traffic(self, traffic: dict[str, tuple[int, int]], now: float) -> None:
        for client, (sent, received) in traffic.items():
            state = self._clients[client]
            state.sent.count(sent, now)
            state.received.count(received, now)
            if state.last_event == "fitted" and state.sent.progress() >= 1:
                self._uploaded_at[client] = now
                self.on_client_event(client, "uploaded", now)

    def on_file_change(self, mask: int, name: str) -> None:
        is_model = ".model.safetensors" in name
        if mask & IN_MODIFY:
            if name == "rounds.jsonl":
                self._writing = {"record": 0.4}
        elif mask & IN_CREATE and is_model:
            self._uploaded_at.clear()
            self._writing = {"commit": 0.3}
        elif mask & IN_MOVED_TO and is_model:
            self._writing = {"commit": 0.55}
        elif mask & IN_CREATE:
            self._writing = dict.fromkeys(self._writing, 1)
        else:
            self._writing.pop("commit", None)

    def on_line(self) -> None:
        self._writing.pop("record", None)
        self._uploaded_at.clear()

    def on_exit(self, host: str, now: float) -> None:
        if host == SERVER:
            self._writing.clear()
            self._uploaded_at.clear()
        else:
            self.on_client_event(host, "exited", now)

    def last_heard(self, client: str) -> float:
        return self._clients[client].since

    def aggregation_is_near(self, now: float) -> bool:
        uploads = (state.phases(now).get("upload", 0) for state in self._clients.values())
        return max(uploads) > 0.7 or self._since_last_upload(now) < MAX_AGGREGATION_SECONDS

    def _since_last_upload(self, now: float) -> float:
        return now - max(self._uploaded_at.values(), default=0)

    def phases(self, target: str, faulty: set[str], now: float) -> dict[str, float]:
        """Returns the phases that `target` is in, with the progress of each.

        The server's phases count for every target. Every client's phases count for the server. A
        host in `faulty` contributes no phase.
        """
        found: dict[str, float] = {}
        if SERVER not in faulty:
            found |= self._writing
            if self._is_aggregating(faulty, now):
                found["aggregation"] = self._since_last_upload(now) / AGGREGATION_SECONDS
        for client, state in self._clients.items():
            if target in (SERVER, client) and client not in faulty:
                for phase, progress in state.phases(now).items():
                    found[phase] = max(progress, found.get(phase, 0))
        return found

    def _is_aggregating(self, faulty: set[str], now: float) -> bool:
        if len(self._uploaded_at) < MIN_CLIENTS:
            return False
        may_be_awaited = (
            client in faulty or state.last_event in ("fitted", "exited") or state.phases(now)
            for client, state in self._clients.items()
            if client not in self._uploaded_at
        )
        is_recent = self._since_last_upload(now) < MAX_AGGREGATION_SECONDS
        return is_recent and not any(may_be_awaited)
