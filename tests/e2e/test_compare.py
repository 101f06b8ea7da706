"""`fedagg compare` in a terminal. tests/browser has the tests of its page."""

import json
import re
import shutil

import pytest
from harness import ROOT, STEERED, fedagg
from synthetic_runs import record, write_losses, write_run

FIXTURES = ROOT / "tests/fixtures"


def compare(folder, *names):
    run = fedagg("compare", *names, cwd=folder)
    assert (run.returncode, run.stderr) == (0, "")
    return run.stdout


def table(text, heading):
    """Returns the cells of the paragraph that starts with `heading`, by the first of each row."""
    [paragraph] = [part for part in text.split("\n\n") if part.startswith(heading)]
    rows = [re.split(r" {2,}", line) for line in paragraph.splitlines()]
    return {row[0]: row[1:] for row in rows}


def test_a_finished_a_live_and_a_killed_run_side_by_side(federation, tmp_path):
    flags = ["--rounds=3", "--seed=1", "--min-clients=3"]
    done = federation.serve(*flags, out=tmp_path / "done")
    federation.swarm(done, clients=3)
    live = federation.serve(
        *STEERED, *flags, "--rule=median", "--fit-config=lr=0.5", out=tmp_path / "live"
    )
    federation.swarm(live, clients=3)
    live.ctl("train", "--rounds=2")
    assert done.wait() == 0

    text = compare(tmp_path, "done", "live")
    runs = table(text, "RUN")
    assert (runs["done"][:2], runs["live"][:2]) == (["complete", "3/3"], ["running", "2/3"])
    assert table(text, "SETTING") == {
        "SETTING": ["done", "live"],
        "fit-config": ["(not set)", "lr=0.5"],
        "rule": ["fedavg", "median"],
    }
    for name, server in (("done", done), ("live", live)):
        losses = [line["loss"] for line in server.rounds()]
        final, best, curve = table(text, "loss: lower is better")[name]
        assert final == f"{losses[-1]:.6g} (round {len(losses)})"
        assert best.startswith(f"{min(losses):.6g} (round {losses.index(min(losses)) + 1})")
        assert len(curve) == len(losses)
    live.kill()
    assert table(compare(tmp_path, "live"), "RUN")["live"][:2] == ["unknown", "2/3"]


def test_a_best_value_is_named_only_if_the_direction_is_known(tmp_path):
    for name, values, settings in (
        ("a", (1, 3, 2), {"maximize": "accuracy"}),
        ("b", (2, 4, 0), {}),
        ("c", (5, 5, 5), {"minimize": "accuracy"}),
    ):
        names = ("accuracy", "error", "neg_log_loss", "val_loss")
        lines = (record(i, {"a": 1}, dict.fromkeys(names, x)) for i, x in enumerate(values, 1))
        write_run(tmp_path / name, lines, **settings)
    text = compare(tmp_path, "a", "b")
    higher, lower = table(text, "accuracy: higher is"), table(text, "val_loss: lower is")
    assert (higher["a"][1], higher["b"][1]) == ("3 (round 2)", "4 (round 2) *")
    assert (lower["a"][1], lower["b"][1]) == ("1 (round 1)", "0 (round 3) *")
    disagreeing = compare(tmp_path, "a", "c")
    for output, figure in ((text, "error"), (text, "neg_log_loss"), (disagreeing, "accuracy")):
        rows = table(output, f"{figure}: not known whether lower or higher is better")
        assert rows["RUN"][:3] == ["FINAL", "LOWEST", "HIGHEST"]
        assert rows["a"][:3] == ["2 (round 3)", "1 (round 1)", "3 (round 2)"]


def test_curves_share_their_axes_and_a_wild_run_does_not_flatten_them(tmp_path):
    write_losses(tmp_path / "long", [8, 7, 6, 5, 4, 3, 2, 1])
    write_losses(tmp_path / "short", [4, 3])
    write_losses(tmp_path / "wild", [8, 1e30, 1e300])
    write_run(tmp_path / "none", [record(1, {})])
    rows = table(compare(tmp_path, "long", "short", "wild", "none", *["wild"] * 3), "loss")
    assert rows["RUN"][-1] == "rounds 1 to 8, from 1 to 8"
    curves = [rows[name][-1] for name in ("long", "short", "wild", "none")]
    assert curves == ["█▇▆▅▄▃▂▁", "▄▃", "█↑↑", "-"]


def test_a_good_accuracy_is_on_the_scale_beside_that_of_a_failed_run(tmp_path):
    for name, accuracy in (("good", 0.8), ("failed", 0.001)):
        write_run(tmp_path / name, [record(1, {"a": 1}, {"accuracy": accuracy})])
    rows = table(compare(tmp_path, "good", "failed"), "accuracy")
    assert (rows["good"][-1], rows["failed"][-1]) == ("█", "▁")


def test_the_values_of_a_long_run_are_exact_although_its_curve_is_thinned(tmp_path):
    write_losses(tmp_path / "run", [0.5 if number == 77 else 2 for number in range(1, 20_201)])
    text = compare(tmp_path, "run")
    assert table(text, "RUN")["run"][1:3] == ["20200/20200", "11.2h"]
    final, best, curve = table(text, "loss")["run"]
    assert (final, best, len(curve)) == ("2 (round 20200)", "0.5 (round 77)", 32)


def test_the_monitored_figure_comes_first_however_many_there_are(tmp_path):
    metrics = {f"m{i}": i for i in range(30)} | {"the_longest_name": 1}
    write_run(tmp_path / "run", [record(1, {"a": 1}, metrics)], maximize="the_longest_name")
    text = compare(tmp_path, "run")
    assert re.findall(r"^(\S+): ", text, re.MULTILINE)[:3] == ["the_longest_name", "loss", "m0"]
    assert text.endswith("... and 20 more figures\n")


def test_what_an_old_folder_did_not_record_is_not_a_difference(tmp_path):
    old = shutil.copytree(FIXTURES / "release-0.1.0", tmp_path / "old")
    for model in old.glob("**/*.safetensors"):
        model.unlink()
    settings = json.loads((old / "checkpoints/000002.json").read_text())["settings"]
    (old / "checkpoints/000002.json").write_text("{")
    changed = settings | {"rule": "median", "pre": "nnm", "patience": "3", "attack": "flip"}
    write_losses(tmp_path / "new", [2, 1], **changed)
    write_losses(tmp_path / "other", [2, 1], **changed | {"patience": "4"})
    rows = table(compare(tmp_path, "old", "new"), "SETTING")
    assert rows == {
        "SETTING": ["old", "new"],
        "pre": ["(not set)", "nnm"],
        "rule": ["centered-clipping", "median"],
        "Not every run recorded these settings, so they may differ: attack, patience.": [],
    }
    rows = table(compare(tmp_path, "old", "new", "other"), "SETTING")
    assert rows["patience"] == ["(unknown)", "3", "4"]
    text = compare(tmp_path, "new", FIXTURES / "run-v1")
    assert list(table(text, "SETTING"))[1:-1] == ["rounds"]


def test_text_from_a_run_cannot_control_the_terminal(tmp_path):
    escape = "\x1b[2J"
    write_run(tmp_path / escape, [record(1, {"a": 1}, {escape: 1})], **{escape: escape})
    write_losses(tmp_path / "plain", [1])
    text = compare(tmp_path, escape, "plain")
    assert "\x1b" not in text
    assert table(text, "SETTING")["\\u001b[2J"] == ["\\u001b[2J", "(not set)"]


def test_a_run_without_figures_and_a_half_written_line(tmp_path):
    write_run(tmp_path / "run", [record(1, {"a": 1})[:80]], state="running")
    text = compare(tmp_path, "run", "run")
    assert "No recorded setting differs." in text
    assert text.endswith("No run has a loss or a metric yet.\n")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "name the runs by their folders"),
        (["good", "missing"], "missing is not a run folder: it does not exist"),
        (["good", "."], ". is not a run folder: it has no run.json"),
        (["good/run.json"], "is not a run folder"),
        ([""], "is empty"),
        (["good", "damaged"], "damaged/rounds.jsonl:1: it stops being JSON"),
    ],
)
def test_a_bad_argument_is_named_and_nothing_is_written(tmp_path, words, cause):
    write_losses(tmp_path / "good", [1])
    write_run(tmp_path / "damaged", ["{\n"])
    run = fedagg("compare", *words, "--out=out.txt", cwd=tmp_path)
    assert (run.returncode, cause in run.stderr) == (2, True), run.stderr
    assert not (tmp_path / "out.txt").exists()


def test_out_writes_the_same_text_and_a_failed_write_is_an_error(tmp_path):
    write_losses(tmp_path / "run", [1])
    assert compare(tmp_path, "run", "--out=out.txt") == ""
    assert (tmp_path / "out.txt").read_text() == compare(tmp_path, "run")
    assert fedagg("compare", "run", "--out=missing/out.txt", cwd=tmp_path).returncode == 1
