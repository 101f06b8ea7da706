"""Wherever a file over a limit is read, it is refused within a second of CPU time and 100 MB."""

import io
import json
import shutil
import struct
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from harness import DEADLINE, FEDAGG, ROOT, Constant, floats
from safetensors.numpy import load_file, save_file

pytestmark = pytest.mark.heavy

MB = 1_000_000
SERVE = ["serve", "--listen=127.0.0.1:0", "--join-timeout=1ms", "--backend=cpu", "--out=run"]

# A process inherits its parent's peak memory. So the measured program gets a small parent.
MEASURE = """
import resource, subprocess, sys
resource.setrlimit(resource.RLIMIT_CPU, (10, 10))
status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(status, used.ru_utime + used.ru_stime, used.ru_maxrss * 1024)
"""


def refusal(folder, *arguments):
    command = [sys.executable, "-S", "-c", MEASURE, FEDAGG, *arguments]
    run = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=DEADLINE)
    status, seconds, peak = map(float, run.stdout.split())
    print(f"exit {status:.0f} after {seconds:.2f} s and {peak / MB:.0f} MB")
    assert peak < 100 * MB
    assert seconds < 1
    assert status in (1, 2)
    assert len(run.stderr) < 10_000
    return run.stderr


def keys(count, value="0"):
    return ",".join(f'"{i:x}":{value}' for i in range(count))


@pytest.fixture(autouse=True)
def free_the_disk(tmp_path):
    yield
    shutil.rmtree(tmp_path)


# Each function returns a JSON value, or the start of one, of about `size` bytes.
HOSTILE_JSON = {
    "deep": lambda size: "[" * size,
    "wide": lambda size: "[" + "0," * (size // 2) + "0]",
    "wide with objects": lambda size: "[" + "{}," * (size // 3) + "0]",
    "many keys": lambda size: "{" + keys(size // 11) + "}",
    "long string": lambda size: '"' + "x" * size + '\x01"',
    "long number": lambda size: "1" * size,
    "long gap": lambda size: "\n" * size + "x",
}
SQUARE_JSON = {
    "square": lambda size: "[" + ("[" + "0," * 999 + "0],") * (size // 2002) + "0]",
    "square of keys": lambda size: "{" + keys(size // 9000, "{" + keys(1000, "{}") + "}") + "}",
}


def each_of(kinds):
    return pytest.mark.parametrize("make", kinds.values(), ids=kinds)


def write_safetensors(path, header, data=b""):
    path.write_bytes(struct.pack("<Q", len(header)) + header.encode() + data)


def empty_tensors(count, rank=1):
    return keys(count, json.dumps({"dtype": "U8", "shape": [0] * rank, "data_offsets": [0, 0]}))


@each_of(HOSTILE_JSON | SQUARE_JSON)
def test_a_safetensors_header(tmp_path, make):
    write_safetensors(tmp_path / "m", '{"a":' + make(30 * MB) + "}")
    assert "over the limit" in refusal(tmp_path, "aggregate", "m", "--out=out.npz")
    assert "over the limit" in refusal(tmp_path, *SERVE, "--initial-model=m")


@pytest.mark.parametrize("kind", ["deep", "wide"])
def test_the_list_within_a_headers_metadata(tmp_path, kind):
    metadata = {"fedagg.order": HOSTILE_JSON[kind](10 * MB)}
    write_safetensors(tmp_path / "m", json.dumps({"__metadata__": metadata}))
    assert "over the limit" in refusal(tmp_path, "aggregate", "m", "--out=out.npz")


def test_too_many_tensors(tmp_path):
    write_safetensors(tmp_path / "m", "{" + empty_tensors(400_000) + "}")
    assert "over the limit" in refusal(tmp_path, "aggregate", "m", "--out=out.npz")


def test_the_largest_schema_is_within_the_limits(tmp_path):
    metadata = json.dumps({"fedagg.order": json.dumps([f"{i:x}" for i in range(65_536)])})
    header = '{"__metadata__":' + metadata + "," + empty_tensors(65_536, rank=32) + "}"
    write_safetensors(tmp_path / "m", header)
    for source, out in (("m", "a.npz"), ("a.npz", "b.safetensors")):
        command = [FEDAGG, "aggregate", source, "--out", out]
        subprocess.run(command, cwd=tmp_path, check=True, timeout=DEADLINE)
    assert len(load_file(tmp_path / "b.safetensors")) == 65_536


@each_of(HOSTILE_JSON | SQUARE_JSON)
def test_a_shard_index(tmp_path, make):
    (tmp_path / "model.safetensors.index.json").write_text('{"weight_map":' + make(30 * MB) + "}")
    assert "over the limit" in refusal(tmp_path, "aggregate", ".", "--out=out.npz")


def test_a_file_beside_the_weights(tmp_path):
    save_file({"w": floats(1)}, tmp_path / "model.safetensors")
    with (tmp_path / "config.json").open("wb") as file:
        file.truncate(2 << 30)
    assert "config.json is over the limit" in refusal(tmp_path, *SERVE, "--initial-model=.")


@each_of(HOSTILE_JSON)
def test_a_checkpoints_manifest(tmp_path, make):
    (tmp_path / "run/checkpoints").mkdir(parents=True)
    (tmp_path / "run/checkpoints/000001.json").write_text('{"clients":' + make(30 * MB) + "}")
    assert "over the limit" in refusal(tmp_path, *SERVE)


@pytest.mark.parametrize("name", ["control.json", "run.json", "clients.json", "rounds.jsonl"])
def test_the_other_files_of_a_run(tmp_path, name):
    shutil.copytree(ROOT / "tests/fixtures/release-0.1.0", tmp_path / "run")
    (tmp_path / "run" / name).write_text("[" * 30 * MB + "\n")
    command = ["ctl", "stop"] if name == "control.json" else ["status"]
    assert "over the limit" in refusal(tmp_path, *command, "run")


@pytest.mark.parametrize("kind", ["deep", "wide with objects"])
def test_the_output_of_an_evaluate_command(federation, tmp_path, kind):
    (tmp_path / "output").write_text(HOSTILE_JSON[kind](2 * MB))
    command = f"--evaluate-command=cat {tmp_path}/output"
    server = federation.serve(
        "--rounds=1", "--min-clients=1", "--backend=cpu", command, "--wait-for-commands"
    )
    federation.flower(server, Constant("a", [floats(1)]))
    server.ctl("train")
    assert server.status("VmHWM") * 1024 < 100 * MB
    assert "over the limit" in server.rounds()[0]["server"]["reason"]


def npy_header(shape, **fields):
    header = io.BytesIO()
    fields = {"descr": "<f4", "fortran_order": False, "shape": shape} | fields
    np.lib.format.write_array_header_1_0(header, fields)
    return header.getvalue()


def write_zeros(path, shape):
    """Writes an npz with one member. It has 256 MB of values, whatever `shape` its header says."""
    archive = zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1)
    with archive, archive.open("w.npy", "w") as member:
        member.write(npy_header(shape))
        for _ in range(256):
            member.write(bytes(MB))


def test_an_npz_is_not_inflated_unless_it_fits(tmp_path):
    np.savez(tmp_path / "a.npz", w=floats(1, 2))
    write_zeros(tmp_path / "z.npz", (64 * MB,))
    for files in (["a.npz", "z.npz"], ["z.npz", "a.npz"], ["a.npz", "--reference=z.npz"]):
        assert "does not match" in refusal(tmp_path, "aggregate", *files, "--out=out.npz")
    assert "does not end in" in refusal(tmp_path, "aggregate", "z.npz", "--out=out.pt")


def test_an_npz_is_not_inflated_past_its_shape(tmp_path):
    write_zeros(tmp_path / "z.npz", (2,))
    assert "takes 8 bytes" in refusal(tmp_path, "aggregate", "z.npz", "--out=out.npz")
    assert "takes 8 bytes" in refusal(tmp_path, *SERVE, "--initial-model=z.npz")


def test_an_npz_with_too_many_members(tmp_path):
    count = 600_000
    entry = struct.pack("<4s24xH16x", b"PK\1\2", 5) + b"w.npy"
    size = count * len(entry)
    end = struct.pack("<4sQ12x4Q", b"PK\6\6", 44, count, count, size, 30)
    end += struct.pack("<4sIQI", b"PK\6\7", 0, 30 + size, 1) + b"PK\5\6" + bytes(4) + b"\xff" * 12
    (tmp_path / "m.npz").write_bytes(b"PK\3\4" + bytes(26) + entry * count + end + bytes(2))
    assert "over the limit of 65536" in refusal(tmp_path, "aggregate", "m.npz", "--out=out.npz")


def test_an_npy_is_not_converted_unless_it_fits(tmp_path):
    np.save(tmp_path / "a.npy", floats(1, 2))
    with (tmp_path / "z.npy").open("wb") as file:
        file.write(npy_header((8_000, 8_000), fortran_order=True))
        file.truncate(file.tell() + 256 * MB)
    assert "does not match" in refusal(tmp_path, "aggregate", "a.npy", "z.npy", "--out=out.npy")


def doubling(first, template):
    lines = (f"k{i + 1}: &k{i + 1} " + template.format(f"*k{i}") for i in range(200))
    return "\n".join([f"k0: &k0 {first}", *lines])


HOSTILE_YAML = {
    "doubling aliases": doubling("[x]", "[{0}, {0}]"),
    "doubling merges": doubling("{x: 1}", "{{<<: [{0}, {0}]}}"),
    "200 aliases": "pre: [&a " + "x" * 900_000 + ", *a" * 200 + "]",
    "200 aliases of an expression": "require: [&a " + "a or " * 8_000 + "a" + ", *a" * 200 + "]",
    "deep": "[" * MB,
    "wide": "{" + "a," * 500_000 + "}",
    "directives": "".join(f"%TAG !{i:x}! x\n" for i in range(70_000)) + "--- x",
    "long": "#" * 30 * MB,
}


@pytest.mark.parametrize("kind", HOSTILE_YAML)
def test_yaml(tmp_path, kind):
    (tmp_path / "run.yaml").write_text(HOSTILE_YAML[kind])
    assert "run.yaml" in refusal(tmp_path, *SERVE, "--config=run.yaml")
    assert "run.yaml" in refusal(tmp_path, "experiment", "run", "run.yaml", "--dry-run")


def test_a_roster(tmp_path):
    (tmp_path / "roster").write_bytes(b"\n" * 40 * MB)
    assert "over the limit" in refusal(tmp_path, *SERVE, "--roster=roster")
