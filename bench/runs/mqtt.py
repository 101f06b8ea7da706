"""Times a round through a broker and a store, against the same PUTs and GETs alone.

Exits 1 if the round takes over 1.5 times as long.
"""

import os
import secrets
import statistics
import sys
import tempfile
from pathlib import Path

from launch import BUILD, Run, free_port, running

CLIENTS, MODEL = 8, 45_000_000
TURNS, ROUNDS = 3, 4  # The first round of each turn only warms up.
TARGET = 1.5


def plain_seconds(store: str, mode: str) -> list[float]:
    with running(BUILD / "bench/plain_store", store, CLIENTS, MODEL, ROUNDS, mode) as plain:
        return list(map(float, plain.communicate()[0].split()[1:]))


def our_seconds(broker: str, store: str) -> list[float]:
    flags = [f"--mqtt={broker}", f"--s3={store}", "--run-id=bench", "--evaluate-every=0"]
    with Run(*flags, f"--min-clients={CLIENTS}") as run:
        run.join(server=broker, run_id="bench", clients=CLIENTS, size=MODEL // 4)
        return [record["seconds"]["total"] for record in run.rounds(ROUNDS)][1:]


def main() -> int:
    secret, broker_port, store_port = secrets.token_hex(), free_port(), free_port()
    os.environ |= {"AWS_ACCESS_KEY_ID": "bench", "AWS_SECRET_ACCESS_KEY": secret}
    os.environ |= {"MINIO_ROOT_USER": "bench", "MINIO_ROOT_PASSWORD": secret}
    os.environ |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CALLHOME_ENABLE": "off"}
    broker, store = f"mqtt://127.0.0.1:{broker_port}", f"http://127.0.0.1:{store_port}/models"
    times: dict[str, list[float]] = {"whole": [], "parts": [], "fedagg": []}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "store/models").mkdir(parents=True)
        settings = f"listener {broker_port} 127.0.0.1\nallow_anonymous true\nset_tcp_nodelay true\n"
        Path(folder, "broker").write_text(settings + "log_dest none\n")
        with (
            running("mosquitto", "-c", f"{folder}/broker"),
            running(
                "minio", "server", "--quiet", f"--address=127.0.0.1:{store_port}", f"{folder}/store"
            ),
        ):
            for _ in range(TURNS):
                times["whole"] += plain_seconds(store, "whole")
                times["parts"] += plain_seconds(store, "parts")
                times["fedagg"] += our_seconds(broker, store)
    whole, parts, ours = map(statistics.median, times.values())
    print(f"PUTs and GETs alone: {parts:.2f} s in the same parts, {whole:.2f} s with objects whole")
    print(f"fedagg: {ours:.2f} s, {ours / parts:.2f} and {ours / whole:.2f} times those")
    print(f"target, {TARGET} times the first: {'met' if ours <= TARGET * parts else 'MISSED'}")
    return 0 if ours <= TARGET * parts else 1


if __name__ == "__main__":
    sys.exit(main())
