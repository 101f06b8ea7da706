"""`fedagg aggregate` and `--initial-model`, on the kinds of checkpoint files that users have."""

import json
import struct

import numpy as np
import pytest
from harness import fedagg, floats, wait_for
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file, save_file
from test_files import aggregate


def save_sharded(folder, value):
    folder.mkdir()
    shards = {"embed.weight": "model-1-of-2.safetensors", "head.weight": "model-2-of-2.safetensors"}
    for factor, (name, shard) in enumerate(shards.items(), 1):
        save_file({name: floats(factor * value)}, folder / shard, {"format": "pt"})
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))


def save_raw(path, tensors, padding=b""):
    """Writes dtypes that the safetensors package cannot. A tensor is (dtype, shape, bytes)."""
    header, data = {}, b""
    for name, (dtype, shape, values) in tensors.items():
        header[name] = {
            "dtype": dtype,
            "shape": shape,
            "data_offsets": [len(data), len(data + values)],
        }
        data += values
    text = padding + json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def read_raw(path):
    whole = path.read_bytes()
    end = 8 + struct.unpack("<Q", whole[:8])[0]
    header = json.loads(whole[8:end])
    del header["__metadata__"]
    return {
        k: (v["dtype"], v["shape"], whole[end:][slice(*v["data_offsets"])])
        for k, v in header.items()
    }


def test_an_index_or_its_folder_is_one_update(tmp_path):
    save_sharded(tmp_path / "a", 1)
    save_sharded(tmp_path / "b", 3)
    aggregate(tmp_path, "a", "b/model.safetensors.index.json", "--out=out.safetensors")
    assert load_file(tmp_path / "out.safetensors") == {"embed.weight": 2, "head.weight": 4}

    shards = sorted(tmp_path.glob("?/model-?-of-2.safetensors"))
    run = aggregate(tmp_path, *shards, "--out=wrong.safetensors", status=2)
    assert "there is also 'head.weight'" in run.stderr


@pytest.mark.parametrize(
    ("weight_map", "cause"),
    [
        ({"embed.weight": "../a/model-1-of-2.safetensors"}, "not a file beside the index"),
        ({"embed.weight": "model-3-of-2.safetensors"}, "cannot open"),
        ({"embed.weight": "model-2-of-2.safetensors"}, "does not place there"),
        (dict.fromkeys(["embed.weight", "x"], "model-1-of-2.safetensors"), "lacks 'x'"),
        ([], "no index of shards"),
    ],
)
def test_an_index_that_does_not_fit_its_shards_is_refused(tmp_path, weight_map, cause):
    save_sharded(tmp_path / "a", 1)
    (tmp_path / "a/model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    assert cause in aggregate(tmp_path, "a", "--out=out.safetensors", status=2).stderr


def test_a_folder_of_pickles_is_refused_with_advice(tmp_path):
    (tmp_path / "pytorch_model.bin").write_bytes(b"PK")
    run = fedagg("serve", f"--initial-model={tmp_path}", f"--out={tmp_path}/run")
    assert (run.returncode, "save_pretrained" in run.stderr) == (2, True)


def test_a_run_gets_the_files_that_load_the_model_and_no_others(federation, tmp_path):
    save_sharded(tmp_path / "hub", 1)
    for name in [
        "config.json",
        "tokenizer.json",
        "1_Pooling/config.json",
        "data/config.json",
        "patients.csv",
        "1_patients/list.csv",
        "aws_config.json",
    ]:
        (tmp_path / "hub" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "hub" / name).write_text(name)
    server = federation.serve(f"--initial-model={tmp_path}/hub")
    server.wait_for_log("listening")
    # Until these two files exist, the folder may hold their temporary files.
    wait_for(lambda: all((server.path / name).exists() for name in ["run.json", "control.json"]))
    copied = {str(path.relative_to(server.path)) for path in server.path.rglob("*.*")}
    assert copied - {"run.json", "control.json", "audit.jsonl"} == {
        "config.json",
        "tokenizer.json",
        "1_Pooling/config.json",
    }

    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/config.json").write_text("mine")
    assert federation.serve(f"--initial-model={tmp_path}/hub", out=tmp_path / "mine").wait() == 2
    assert [path.read_text() for path in (tmp_path / "mine").iterdir()] == ["mine"]


@pytest.mark.parametrize(
    "method", [["--pre=clip"], ["--rule=centered-clipping", "--rule-option=tau=1"]]
)
def test_clipping_needs_a_reference_or_the_word_zero(tmp_path, method):
    for value in (10, 11, 12):
        np.save(tmp_path / f"{value}.npy", floats(value))
    words = ["10.npy", "11.npy", "12.npy", *method, "--out=out.npy"]
    assert "needs a reference" in aggregate(tmp_path, *words, status=2).stderr
    aggregate(tmp_path, *words, "--reference=11.npy")
    assert_allclose(np.load(tmp_path / "out.npy"), [11])
    aggregate(tmp_path, *words, "--reference=zero")
    assert_allclose(np.load(tmp_path / "out.npy"), [2 if "--pre=clip" in method else 3])


def test_a_robust_rule_needs_three_updates(tmp_path):
    np.save(tmp_path / "a.npy", floats(1))
    run = aggregate(tmp_path, "a.npy", "a.npy", "--rule=median", "--out=out.npy", status=2)
    assert "median needs 3 updates, got 2" in run.stderr


@pytest.mark.parametrize("reference", [[], ["--reference=start.npy"]])
def test_widths_mix_and_a_shared_mask_is_carried(tmp_path, backend, reference):
    np.save(tmp_path / "start.npy", floats(0, -np.inf))
    np.save(tmp_path / "a.npy", floats(1, -np.inf))
    np.save(tmp_path / "b.npy", np.array([2, -np.inf], np.float16))
    np.save(tmp_path / "c.npy", np.array([6, -np.inf]))
    np.save(tmp_path / "huge.npy", np.array([1e300, -np.inf]))
    np.save(tmp_path / "new.npy", floats(np.inf, -np.inf))
    files = [f"{name}.npy" for name in ["a", "b", "c", "huge", "new"]]
    run = aggregate(
        tmp_path, *files, *reference, "--out=out.npy", *backend.flags, **backend.options
    )
    assert_array_equal(np.load(tmp_path / "out.npy"), floats(3, -np.inf), strict=True)
    assert "huge.npy is left out: tensor 0: element 0 is 1e+300, which is too large" in run.stderr
    assert "new.npy is left out: tensor 0: element 0 is infinite" in run.stderr


def test_small_floats_pass_through_if_no_file_changes_them(tmp_path):
    def tensors(value, byte=0x7F):
        small = {
            name: (name, [4], bytes([byte, 1, 2, 3]))
            for name in ["F8_E4M3", "F8_E5M2", "F8_E8M0", "F8_E4M3FNUZ", "F8_E5M2FNUZ"]
        }
        packed = {
            "F4": ("F4", [4], b"ab"),
            "F6_E2M3": ("F6_E2M3", [4], b"abc"),
            "F6_E3M2": ("F6_E3M2", [4], b"xyz"),
        }
        return small | packed | {"z": ("C64", [1], floats(value, -value).tobytes())}

    save_raw(tmp_path / "a", tensors(1), padding=b"  \n")
    save_raw(tmp_path / "b", tensors(3))
    save_raw(tmp_path / "changed", tensors(9, byte=0))
    run = aggregate(tmp_path, "changed", "a", "b", "--out=out.safetensors")
    assert read_raw(tmp_path / "out.safetensors") == tensors(2)
    assert "changed is left out" in run.stderr
    run = aggregate(tmp_path, "changed", "a", "--out=out.safetensors", status=2)
    assert "cannot be aggregated" in run.stderr
