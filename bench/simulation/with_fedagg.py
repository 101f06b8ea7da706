"""Runs the benchmark's clients in fedagg.simulate, and prints the seconds of each round.

Usage: with_fedagg.py CLIENTS ROUNDS COHORT WORKERS
"""

import json
import resource
import sys
import time

import numpy as np
import perceptron

import fedagg

clients, rounds, cohort, workers = map(int, sys.argv[1:])
times = [time.perf_counter()]
run = fedagg.simulate(
    perceptron.numbered_client,
    clients,
    workers=workers or None,
    rounds=rounds,
    clients_per_round=cohort,
    initial_model=perceptron.untrained(),
    evaluate_every=0,
    on_round=lambda record: times.append(time.perf_counter()),
    progress=False,
)
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
accuracy = perceptron.accuracy(run.model)
print(json.dumps({"seconds": np.diff(times).tolist(), "accuracy": accuracy, "peak_bytes": peak}))
