"""Tests the soak test in bench/faults.

Its checker must find each violation that a test plants in made-up records. A short real soak must
have no violation.
"""

import importlib.util
import json
import sys
from collections import Counter

import numpy as np
import pytest
from harness import FEDAGG, ROOT, run_to_the_end
from safetensors.numpy import save_file

sys.path.append(str(ROOT / "bench/faults"))

import checker
import inject_faults
import schedule
import workload
from evidence import SoakRecords

TIMEOUT = workload.ROUND_TIMEOUT
NAMES = list(workload.CLIENTS)
SIZE = 64


class Records:
    """The records of a made-up soak. They have no violation until a test changes them."""

    def __init__(self, folder, rule="fedavg"):
        self.folder, self.rule = folder, rule
        self.now = 100.0
        self.models = {0: np.zeros(SIZE, np.float32)}
        self.attempts, self.driver, self.clients = [], [], []
        self.final_model = self.planned_faults = None
        self.note("line", text="CLIENT  GPU")

    def note(self, event, **fields):
        self.driver.append({"time": self.now, "event": event, **fields})

    def fault(self, kind, seconds, target="server", phase="fit"):
        number = len(self.driver)
        self.note("fault", number=number, kind=kind, target=target, phase=phase, length="long")
        self.now += seconds
        self.note("healed", number=number)
        if (kind, target) == ("kill", "server"):
            self.note("line", text="CLIENT  GPU")

    def spend(self, *steps):
        """Advances the clock, and returns the seconds that passed.

        Each step is either a number of seconds for which the server runs, or a fault's arguments.
        """
        start = self.now
        for step in steps:
            if isinstance(step, tuple):
                self.fault(*step)
            else:
                self.now += step
        return self.now - start

    def fit(self, name, number):
        digest = workload.digest(self.models[number - 1])
        fit = {"id": f"{name}@{number}", "model_round": number - 1, "digest": digest}
        self.clients.append({"event": "fit", "client": name, **fit})
        return workload.update(name, number, digest, SIZE)

    def aggregate(self, number, updates):
        rows = [update.astype(np.float64) for _, update in updates]
        if self.rule == "median":
            ordered = np.sort(rows, axis=0)
            return np.float32((ordered[(len(rows) - 1) // 2] + ordered[len(rows) // 2]) / 2)
        weights = [workload.weight(name, number) for name, _ in updates]
        return np.float32(sum(w * row for w, row in zip(weights, rows, strict=True)) / sum(weights))

    def round(self, wait=(0.1,), fit=(0.5,), committed=(), evaluate=(0.2,), before_line=(), **how):
        """Adds a successful round.

        `counted` changes the (name, update) pairs that go into the model, but not the record.
        """
        number = len(self.models)
        seconds = {"wait": self.spend(*wait), "fit": self.spend(*fit), "aggregate": 0, "save": 0}
        updates = [(name, self.fit(name, number)) for name in NAMES]
        self.models[number] = self.aggregate(number, how.get("counted", list)(updates))
        self.note("checkpoint_begun", round=number)
        self.spend(*committed)
        seconds["evaluate"] = self.spend(*evaluate)
        total = sum(seconds.values())
        self.attempts.append(
            {
                "round": number,
                "attempt": 1,
                "status": "ok",
                "selected": NAMES,
                "accepted": list(NAMES),
                "late": [],
                "seconds": seconds | {"total": total},
                "fit": {"clients": {n: {"metrics": {"fit_id": f"{n}@{number}"}} for n in NAMES}},
                "timeline": [{"client": n, "task": "fit", "end": "accepted"} for n in NAMES],
            }
        )
        self.spend(*before_line)
        if how.get("printed", True):
            self.note("line", text=f"round {number:2}/99  updates 6/6  loss 1  {total:.2f}s")
        return self.attempts[-1]

    def failed_attempt(self, *fit):
        number = len(self.models)
        seconds = {"wait": 0, "fit": self.spend(*fit), "aggregate": 0, "evaluate": 0}
        record = {"round": number, "attempt": 1, "status": "failed", "reason": "too few (1)"}
        self.attempts.append(record | {"seconds": seconds, "late": [], "timeline": []})
        self.note("line", text=f"round {number:2}/99  failed: too few (1)")

    def write(self):
        (self.folder / "run/checkpoints").mkdir(parents=True)
        (self.folder / "clients").mkdir()
        self.note("end")
        faults = self.planned_faults or sum(entry["event"] == "fault" for entry in self.driver)
        for name, lines in {
            "settings.json": [{"seed": 0, "rule": self.rule, "slack": 0.5, "faults": faults}],
            "driver.jsonl": self.driver,
            "clients/all.jsonl": self.clients,
            "run/rounds.jsonl": self.attempts,
        }.items():
            (self.folder / name).write_text("".join(json.dumps(line) + "\n" for line in lines))
        final = self.models[max(self.models)] if self.final_model is None else self.final_model
        files = {f"run/checkpoints/{n:06}.model": model for n, model in self.models.items()}
        for name, model in (files | {"initial": self.models[0], "run/model": final}).items():
            save_file({"0": model}, self.folder / f"{name}.safetensors")
        return self.folder

    def violations(self):
        return [f"{check}: {text}" for check, text in checker.check(SoakRecords(self.write()))]


@pytest.fixture
def records(tmp_path):
    made = Records(tmp_path)
    made.round()
    made.round()
    return made


@pytest.mark.parametrize("rule", ["fedavg", "median"])
def test_a_sound_soak_passes_with_every_delay_that_is_allowed(tmp_path, rule, capsys):
    records = Records(tmp_path, rule)
    records.round(wait=[TIMEOUT], fit=[TIMEOUT], evaluate=[TIMEOUT])
    records.round(wait=[("freeze", 9)], fit=[TIMEOUT, ("freeze", 9)], evaluate=[("freeze", 9), 1])
    records.round(fit=[("freeze", 9), 1], committed=[("kill", 30)])
    records.round(evaluate=[("freeze", 9), TIMEOUT], before_line=[("freeze", 20)])
    records.round(evaluate=[("freeze", 9)], before_line=[("kill", 30)], printed=False)
    records.failed_attempt(TIMEOUT, ("freeze", 9))
    records.round(fit=[("cut", 1, "native-1")])
    records.note("exit", host="flower-1", status=1)
    records.note("stopping")
    records.now += 20
    records.note("exit", host="server", status=0)

    assert checker.main(records.write()) == 0
    report = [line.split() for line in capsys.readouterr().out.splitlines()]
    counts = {tuple(row[:2]): row[2] for row in report if len(row) > 2}
    assert (counts["freeze", "server"], counts["kill", "server"]) == ("8", "2")
    assert (counts["cut", "native"], counts["cut", "flower"]) == ("1", "0")
    assert "rounds: 6 committed, with 36 updates; 1 attempts failed" in map(" ".join, report)


def test_a_violation_is_printed_and_the_status_is_1(records, capsys):
    records.round(fit=[TIMEOUT + 1])
    assert checker.main(records.write()) == 1
    assert "deadline: VIOLATED, 1 times\n  round 3" in capsys.readouterr().out


@pytest.mark.parametrize("phase", ["wait", "fit", "evaluate"])
@pytest.mark.parametrize(
    "steps",
    [
        [TIMEOUT + 0.6],
        [TIMEOUT, ("freeze", 9), 0.6],
        [TIMEOUT, ("cut", 0.6)],
        [TIMEOUT, ("freeze", 0.6, "flower-1")],
    ],
)
def test_a_phase_may_be_late_only_by_the_time_that_the_server_was_frozen(records, phase, steps):
    records.round(**{phase: steps})
    assert records.violations() == [f"deadline: round 3, attempt 1: {phase} ran for 2.60 s"]


def test_a_freeze_in_another_phase_excuses_nothing(records):
    records.round(wait=[("freeze", 9)], fit=[TIMEOUT + 0.6], evaluate=[("freeze", 9)])
    assert records.violations() == ["deadline: round 3, attempt 1: fit ran for 2.60 s"]


def test_a_failed_attempt_has_a_deadline_too(records):
    records.failed_attempt(TIMEOUT + 0.6)
    assert records.violations() == ["deadline: round 3, attempt 1: fit ran for 2.60 s"]


@pytest.mark.parametrize("ending", ["kill", "round", "end"])
def test_a_hang_that_no_record_shows_is_found(records, ending):
    records.spend(3 * TIMEOUT, ("freeze", 9), 0.6)
    if ending == "kill":
        records.fault("kill", 1)
    if ending == "round":
        records.round(wait=[], fit=[], evaluate=[])
    assert records.violations() == ["deadline: no attempt ended for 6.60 s from 101.600"]


@pytest.mark.parametrize("rule", ["fedavg", "median"])
def test_an_update_that_is_twice_in_the_model_is_found_and_named(tmp_path, rule):
    records = Records(tmp_path, rule)
    records.round(counted=lambda updates: [*updates, updates[1]])
    records.round()
    assert records.violations() == [
        f"replay: round 1: the model is not the {rule} of {NAMES}",
        "counted once: round 1: the model has flower-2 twice",
    ]


@pytest.mark.parametrize("rule", ["fedavg", "median"])
@pytest.mark.parametrize("wrong", ["dropped", "stale"])
def test_a_model_of_other_updates_than_the_record_names_is_found(tmp_path, rule, wrong):
    records = Records(tmp_path, rule)
    records.round()
    instead = [(NAMES[0], records.fit(NAMES[0], 1))] if wrong == "stale" else []
    records.round(counted=lambda updates: instead + updates[1:])
    assert records.violations() == [f"replay: round 2: the model is not the {rule} of {NAMES}"]


def test_a_final_model_that_is_one_bit_off_is_found(records):
    records.final_model = records.models[2].copy()
    records.final_model.view(np.uint32)[-1] ^= 1
    assert records.violations() == [
        "replay: model.safetensors is not the model that the replay ends with"
    ]


@pytest.mark.parametrize("key", ["accepted", "timeline"])
def test_an_update_that_is_twice_in_a_record_is_found(records, key):
    record = records.round(printed=False)
    record[key].append(record[key][0])
    assert records.violations() == [
        "counted once: round 3: the update of flower-1 was accepted 2 times"
    ]


def test_an_update_that_counts_in_two_rounds_is_found(records):
    records.round()["fit"]["clients"]["native-1"]["metrics"]["fit_id"] = "native-1@2"
    assert records.violations() == [
        "counted once: round 3: the update of native-1 counted in round 2 too",
        "counted once: round 3: the update of native-1 was trained on another model",
    ]


def test_a_late_update_that_counts_in_the_next_round_is_found(records):
    records.clients[-1] |= {"model_round": 0, "digest": workload.digest(records.models[0])}
    assert records.violations() == [
        "counted once: round 2: the update of native-3 was trained on another model"
    ]


def test_an_update_that_its_client_never_made_is_found(records):
    records.clients.pop()
    assert records.violations() == [
        "counted once: round 2: the update of native-3 is not in that client's journal"
    ]


def test_a_printed_round_that_is_gone_is_found(records):
    records.attempts.pop()
    del records.models[2]
    assert records.violations() == [
        "nothing lost: no record agrees with the printed line "
        "'round  2/99  updates 6/6  loss 1  0.80s'"
    ]


def test_a_printed_round_that_was_done_again_is_found(records):
    records.attempts.pop()
    del records.models[2]
    records.round(fit=[0.7])
    [violation] = records.violations()
    assert violation.startswith("nothing lost: no record agrees with the printed line 'round  2/")


@pytest.mark.parametrize("number", [2, 3])
def test_a_model_that_a_client_received_and_that_was_replaced_or_lost_is_found(records, number):
    digest = workload.digest(np.ones(SIZE, np.float32))
    entry = {"event": "evaluate", "client": "flower-1", "model_round": number, "digest": digest}
    records.clients.append(entry)
    assert records.violations() == [
        f"nothing lost: round {number}: the model that flower-1 received is not in the history"
    ]


def test_a_missing_checkpoint_is_found(records):
    records.final_model = records.models.pop(2)
    assert records.violations() == ["nothing lost: round 2 has no checkpoint"]


def test_a_gap_in_the_records_is_found(records):
    records.round(printed=False)
    records.round()
    del records.attempts[2]
    assert "nothing lost: the record of round 4 follows round 2" in records.violations()


@pytest.mark.parametrize(
    ("host", "status", "stopping"),
    [("server", -11, False), ("server", 0, False), ("server", 1, True), ("native-2", 1, False)],
)
def test_an_exit_that_no_fault_caused_is_found(records, host, status, stopping):
    if stopping:
        records.note("stopping")
    records.now += 1
    records.note("exit", host=host, status=status)
    assert records.violations() == [f"progress: {host} exited with status {status}"]


def test_a_soak_that_did_too_little_fails(tmp_path):
    records = Records(tmp_path)
    for phase in schedule.PHASES[1:]:
        records.fault("cut", 0.1, phase=phase)
    records.note("gave_up", reason="no round committed")
    records.planned_faults = 150
    assert records.violations() == [
        "progress: the driver gave up: no round committed",
        "progress: 6 of 150 faults were injected",
        "progress: no fault landed in the download phase",
        "progress: only 0 rounds committed",
        *(f"progress: no update of {name} was ever used" for name in NAMES),
    ]


def test_the_schedule_follows_from_the_seed_and_has_every_kind_in_every_phase():
    faults = schedule.make_schedule(7, 1000)
    assert faults[:150] == schedule.make_schedule(7, 150) != schedule.make_schedule(8, 150)
    aims = Counter((workload.role_of(fault.target), fault.kind, fault.aim) for fault in faults)
    assert len(aims) == 3 * len(schedule.KINDS) * len(schedule.PHASES)


@pytest.mark.faults
@pytest.mark.heavy
def test_a_short_real_soak(tmp_path):
    if reason := inject_faults.why_no_namespaces():
        pytest.skip(f"cannot make network namespaces: {reason}")
    if importlib.util.find_spec("fedagg") is None:
        pytest.skip("the Python package is not built")
    # The slack allows for a busy machine. This seed's first faults cover every kind and target.
    flags = ["--faults=21", "--seed=0", "--slack=30", f"--out={tmp_path / 'soak'}"]
    run_to_the_end(sys.executable, inject_faults.__file__, f"--fedagg={FEDAGG}", *flags)

    evidence = SoakRecords(tmp_path / "soak")
    faults = [entry for entry in evidence.driver if entry["event"] == "fault"]
    assert len({(fault["kind"], workload.role_of(fault["target"])) for fault in faults}) == 9
    assert "resuming" in (tmp_path / "soak/server.log").read_text()
