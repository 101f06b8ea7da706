"""`fedagg aggregate`. NumPy and safetensors write its inputs and read its results."""

import os
import pickle
import resource
import zipfile

import numpy as np
import pytest
from harness import fedagg
from numpy.testing import assert_array_equal
from safetensors import safe_open
from safetensors.numpy import load_file, save_file


def model(value):
    return {
        "z.weight": np.arange(6, dtype=np.float32).reshape(2, 3) + value,
        "a/mask": np.array([True, False, value > 1]),
        "half": np.full(3, value, np.float16),
        "größe": np.array(10 * value, np.int64),
        "empty": np.zeros((0, 2)),
    }


def awkward(array):
    return np.array(array, array.dtype.newbyteorder(">"), order="F")


def aggregate(folder, *arguments, status=0, **options):
    run = fedagg("aggregate", *arguments, cwd=folder, **options)
    assert run.returncode == status, run.stderr
    return run


@pytest.mark.parametrize("out", ["out.safetensors", "out.npz", "out.npz --compress"])
def test_formats_mix_and_tensors_match_by_name(tmp_path, out):
    save_file(model(1), tmp_path / "a.safetensors")
    np.savez(tmp_path / "b.npz", **model(2))
    np.savez_compressed(tmp_path / "c.npz", **dict(reversed(model(3).items())))
    np.savez(tmp_path / "d.npz", **{name: awkward(array) for name, array in model(4).items()})
    save_file(model(5), tmp_path / "e.bin")
    aggregate(
        tmp_path,
        "b.npz",
        "a.safetensors",
        "--rule",
        "median",
        "c.npz",
        "--out",
        *out.split(),
        "d.npz",
        "e.bin",
    )

    path = tmp_path / out.split()[0]
    if path.suffix == ".npz":
        with np.load(path) as archive:
            result = dict(archive)
            assert (archive.zip.infolist()[0].compress_type > 0) == ("compress" in out)
        assert list(result) == list(model(3))
    else:
        result = load_file(path)
    assert result.keys() == model(3).keys()
    for name, array in model(3).items():
        assert_array_equal(result[name], array, strict=True)


def test_npy_with_weights_a_reference_and_a_broken_update(tmp_path):
    for name, values in {
        "a": [103, 104],
        "b": [100, 100],
        "c": [np.nan, 0],
        "g": [100, 100],
    }.items():
        np.save(tmp_path / name, np.array(values, np.float64))
    run = aggregate(
        tmp_path,
        *["a.npy", "b.npy", "c.npy", "--weights", "3,1,9", "--out", "a.npy"],
        *["--pre", "clip", "--rule-option", "max_norm=2.5", "--reference", "g.npy"],
    )
    assert np.load(tmp_path / "a.npy").tolist() == [101.125, 101.5]
    assert "c.npy is left out: tensor 0: element 0 is NaN" in run.stderr


def test_the_report_shows_the_attacker(tmp_path):
    names = [f"{i}.npz" for i in range(4)]
    for name, value in zip(names, (1, 2, 3, 500), strict=True):
        np.savez(tmp_path / name, np.array([value], np.float32), np.ones(2))
    save_file({"0": np.array([2], np.float32), "1": np.ones(2)}, tmp_path / "4.safetensors")
    for rule in (
        "multi-krum",
        "monna --rule-option=trusted=1",
        "monna --rule-option=trusted=1.npz",
    ):
        run = aggregate(
            tmp_path,
            *names,
            "4.safetensors",
            "--byzantine=1",
            "--out=m.npz",
            "--rule",
            *rule.split(),
        )
        rows = [line.split() for line in run.stdout.splitlines()[1:]]
        assert [row[0] for row in rows] == ["kept", "kept", "kept", "dropped", "kept"]
        assert float(rows[3][1]) > 1e5


def test_shared_metadata_stays_and_no_order_is_made_up(tmp_path):
    for site in "ab":
        save_file(model(1), tmp_path / site, metadata={"format": "pt", "site": site})
    aggregate(tmp_path, "a", "b", "--out=m.safetensors")
    with safe_open(tmp_path / "m.safetensors", "numpy") as result:
        assert result.metadata() == {"format": "pt", "fedagg.version": "1"}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("a.npz zipped.pt", "save_file(torch.load(path)"),
        ("a.npz old.pt", "save_file(torch.load(path)"),
        ("a.npz objects.npy", "numpy.savez(path, *arrays)"),
        ("a.npz objects.npz", "array 'w': it holds Python objects"),
        ("a.npz text", "text: not a safetensors, npz or npy file"),
        ("a.npz empty", "empty is empty"),
        ("a.npz pipe", "not a regular file"),
        ("a.npz absent", "cannot open absent"),
        ("a.npz cut.npz", "damaged or cut short"),
        (
            "a.npz wide.npz",
            "wide.npz does not match a.npz: tensor 'w': expected float64 (2,), got float64 (3,)",
        ),
        ("a.npz more.npz", "there is also 'c'"),
        ("a.npz --reference wide.npz", "wide.npz does not match"),
        ("a.npz a.npz --weights 1", "1 weight for 2 files"),
        ("a.npz a.npz --weights 1,-1", "'-1' is not a number from 0"),
        ("a.npz a.npz --weights 0,0", "weight of zero"),
        ("a.npz --rule krum --byzantine 1", "needs 5 updates, got 1"),
        ("a.npz --rules median", "the nearest is 'rule'"),
        ("a.npz --out m.pt", "does not end in"),
        ("a.npz --out m.npy", "holds one tensor"),
        ("a.npz --out absent/m.npz", "there is no folder absent"),
        ("", "no files"),
    ],
)
def test_bad_input_exits_2_with_the_cause_and_writes_nothing(tmp_path, arguments, cause):
    np.savez(tmp_path / "a.npz", w=np.ones(2), b=np.ones(1))
    np.savez(tmp_path / "wide.npz", w=np.ones(3), b=np.ones(1))
    np.savez(tmp_path / "more.npz", w=np.ones(2), b=np.ones(1), c=np.ones(1))
    np.savez(tmp_path / "objects.npz", w=np.array([{}]))
    np.save(tmp_path / "objects.npy", np.array([{}]))
    with zipfile.ZipFile(tmp_path / "zipped.pt", "w") as archive:
        archive.writestr("zipped/data.pkl", pickle.dumps({}))
    (tmp_path / "old.pt").write_bytes(pickle.dumps({}))
    (tmp_path / "cut.npz").write_bytes((tmp_path / "a.npz").read_bytes()[:-30])
    (tmp_path / "text").write_text("1, 2, 3, 4, 5\n")
    (tmp_path / "empty").touch()
    os.mkfifo(tmp_path / "pipe")
    before = set(tmp_path.iterdir())
    run = aggregate(tmp_path, "--out=m.npz", *arguments.split(), status=2)
    assert cause in run.stderr
    assert set(tmp_path.iterdir()) == before


@pytest.mark.parametrize("out", ["m.safetensors", "m.npz", "m.npy"])
def test_a_failed_write_leaves_the_old_file(tmp_path, out):
    np.save(tmp_path / "a.npy", np.ones(10_000))
    (tmp_path / out).write_text("old")
    run = aggregate(
        tmp_path,
        "a.npy",
        "--out",
        out,
        status=1,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)),
    )
    assert "File too large" in run.stderr
    assert (tmp_path / out).read_text() == "old"
    assert {path.name for path in tmp_path.iterdir()} == {"a.npy", out}


@pytest.mark.heavy
def test_inputs_are_mapped_not_loaded(tmp_path):
    values = np.ones(4 << 20, np.float32)
    np.save(tmp_path / "a.npy", values)
    np.savez(tmp_path / "a.npz", values)
    save_file({"0": values}, tmp_path / "a.safetensors")
    limit = (256 << 20) + (8 << 20) * os.cpu_count()  # Each thread has a stack.
    copies = 2 * limit // values.nbytes
    files = ["a.npy", "a.npz", "a.safetensors"] * copies
    aggregate(
        tmp_path,
        *files,
        "--out=m.npy",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (limit, limit)),
    )
    assert_array_equal(np.load(tmp_path / "m.npy"), values)
