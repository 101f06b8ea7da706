"""Writes run folders with chosen figures, for the tests of what reads such folders."""

import json
import statistics


def record(number, losses, metrics=None, fit=None, server=None, **keys):
    """Returns a line of rounds.jsonl. `losses` is by client, and all send the same metrics."""
    metrics, fit = metrics or {}, fit or {}
    result = {"num_examples": 1, "seconds": 0.5}
    finite = [loss for loss in losses.values() if not isinstance(loss, str)]
    line = {
        "version": 1,
        "round": number,
        "attempt": 1,
        "status": "ok",
        "reason": None,
        "rule": "fedavg",
        "backend": "cpu",
        "backend_reason": "",
        "selected": sorted(losses),
        "accepted": sorted(losses),
        "rejected": [],
        "late": [],
        "kept": None,
        "scores": None,
        "loss": statistics.fmean(finite) if finite else None,
        "metrics": means_of(metrics),
        "seconds": {"wait": 0, "fit": 1, "aggregate": 0, "save": 0, "evaluate": 1, "total": 2},
        "fit": {
            "metrics": means_of(fit),
            "clients": {name: {**result, "metrics": fit} for name in losses},
        },
        "evaluate": {
            "clients": {n: {**result, "loss": x, "metrics": metrics} for n, x in losses.items()},
            "rejected": [],
        },
        "selection": {"policy": "random", "chosen": {}, "passed_over": {}},
        "timeline": [],
        "best": None,
    }
    if server:
        line["server"] = {"metrics": server, "reason": None}
    return json.dumps(line | keys) + "\n"


def means_of(metrics):
    return {name: value for name, value in metrics.items() if type(value) in (int, float, list)}


def write_run(folder, lines, state="complete", **settings):
    """Writes run.json and rounds.jsonl. An underscore in a setting's name stands for a dash."""
    lines = list(lines)
    settings = {name.replace("_", "-"): value for name, value in settings.items()}
    defaults = {"rule": "fedavg", "optimizer": "none", "seed": "0"}
    if "maximize" not in settings:
        defaults["minimize"] = "loss"
    summary = {"version": 1, "state": state, "reason": None, "round": 0, "rounds": len(lines)}
    summary |= {"method": "fedavg", "settings": defaults | settings}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "run.json").write_text(json.dumps(summary))
    (folder / "rounds.jsonl").write_text("".join(lines))
    return folder


def write_losses(folder, losses, **settings):
    """Writes a run of one client, with a round for each loss."""
    lines = (record(number, {"a": loss}) for number, loss in enumerate(losses, 1))
    return write_run(folder, lines, **settings)
