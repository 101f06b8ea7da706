"""Writes valid inputs for each fuzz target to start from: seeds.py FOLDER"""

import ctypes
import io
import json
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
from flwr import common
from flwr.app import ArrayRecord, ConfigRecord, MetricRecord, RecordDict
from flwr.common import serde
from flwr.proto.transport_pb2 import ClientMessage
from flwr.supercore.inflatable.inflatable_object import get_all_nested_objects
from safetensors.numpy import save

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests/fixtures"
MODEL = [np.ones((2, 3), np.float32), np.array(7)]
TENSORS = 'tensors {dtype: "F32" shape: [2, 3]} tensors {name: "1" dtype: "I64"}'
CHUNKS = [f'chunk {{task: 1 offset: {at} data: "{"a" * 16}"}}' for at in (0, 16)]


def saved(write, *arrays):
    write(file := io.BytesIO(), *arrays)
    return file.getvalue()


def native(kind, *texts):
    command = ["protoc", f"--encode=fedagg.v1.{kind}", "proto/native/federation.proto"]
    messages = [subprocess.check_output(command, input=text.encode(), cwd=ROOT) for text in texts]
    return b"".join(bytes([len(message)]) + message for message in messages)


def xxh3(data, seed):
    function = ctypes.CDLL("libxxhash.so.0").XXH3_64bits_withSeed
    function.restype = ctypes.c_uint64
    return function(data, ctypes.c_size_t(len(data)), ctypes.c_uint64(seed))


def wire():
    ok, values = common.Status(common.Code.OK, ""), {"name": "a", "x": 1.5, "n": 3, "b": b"\0"}
    parameters = common.ndarrays_to_parameters(MODEL)
    for kind, (name, result) in enumerate(
        {
            "get_properties_res": common.GetPropertiesRes(ok, values),
            "get_parameters_res": common.GetParametersRes(ok, parameters),
            "fit_res": common.FitRes(ok, parameters, 1, values),
            "evaluate_res": common.EvaluateRes(ok, 0.5, 1, values),
        }.items()
    ):
        message = ClientMessage(**{name: getattr(serde, f"{name}_to_proto")(result)})
        yield bytes([kind]) + message.SerializeToString()
        answer = f'answer {{examples: 1 values {{key: "x" value {{number: 1}}}} {TENSORS}}}'
        fetch = ["fetch {offset: 4}", "heartbeat {received: 8}"]
        yield bytes([4 + kind]) + native("ClientMessage", *fetch, answer, *CHUNKS)
    task = f"task {{id: 1 kind: FIT model {{round: 1 {TENSORS}}}}}"
    upload = ["heartbeat {}", "fetch {task: 1}", "credit {task: 1 until: 9}", "receipt {task: 1}"]
    yield b"\x08" + native(
        "ServerMessage", "welcome {}", task, *CHUNKS, *upload, "task {kind: FINISH}"
    )
    unmask = "task {id: 1 kind: SECURE secure {unmask {survivors: [0, 1]}}}"
    yield b"\x08" + native("ServerMessage", "welcome {}", unmask)

    patch = f'chunk {{task: 1 data: "{"a" * 42}"}}'
    answer = 'answer {is_patch: true tensors {dtype: "U8" shape: [42]}}'
    yield b"\x06" + native("ClientMessage", "fetch {patch: 1}", answer, patch)
    # The checksum is that of the two chunks, so the second task finds a base for its patch.
    checksum = xxh3(b"a" * 8, xxh3(b"a" * 24, 0))
    model = f"{TENSORS} compression {{codec: INT4 codings: [STEP, WHOLE] REST}}"
    first = model.replace("REST", f"checksum: {checksum}")
    second = model.replace(
        "REST", f"patches {{size: 42 has_steps: true base_checksum: {checksum}}}"
    )
    tasks = [f"task {{id: 1 kind: FIT model {{{text}}}}}" for text in (first, f"round: 1 {second}")]
    yield b"\x08" + native("ServerMessage", "welcome {}", tasks[0], *CHUNKS, tasks[1], patch)


def objects(records):
    """Writes a message in the form that fleet.cc describes."""
    content = RecordDict(records)
    nested = get_all_nested_objects(content)
    parts = [f"Message {content.object_id} \0".encode()]
    for part in nested.values():
        head, _, body = part.deflate().partition(b"\0")
        parts.append(head.rstrip(b"0123456789") + b"\0" + body)
    text = b"\n--\n".join(parts)
    for number, id in enumerate(nested, 1):
        text = text.replace(id.encode(), b"%x" % number * 64)
    return text


def fleet():
    metrics = MetricRecord({"num-examples": 2, "loss": 0.5, "list": [1, 2]})
    yield objects({"arrays": ArrayRecord([np.asfortranarray(MODEL[0]), MODEL[1]]), "m": metrics})
    legacy = {"parameters": ArrayRecord(MODEL), "num_examples": MetricRecord({"num_examples": 1})}
    legacy |= {"status": ConfigRecord({"code": 0}), "metrics": ConfigRecord({"a": "b"})}
    yield objects({f"fitres.{key}": record for key, record in legacy.items()})
    yield b"\x12\x18\x1a\x16\x08\x04\x12\x12<class 'a.B'>:<''>\x1a\x42\x0a\x40" + b"a" * 64
    yield b"ecdsa-sha2-x AAAADGVjZHNhLXNoYTIteAAAAAF4AAAAAXk= comment"


def flower_app():
    yield (project := (ROOT / "examples/flower_app/pyproject.toml").read_bytes())
    yield b"# a\n/a/**/*.py\n!b/\n[a-c].p?\n"
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as fab:
        fab.writestr("pyproject.toml", project)
    yield file.getvalue()
    manifest = next(FIXTURES.glob("flower-app-v1/checkpoints/*.json"))
    yield json.loads(manifest.read_text())["flower_app"]["plan"].encode()


def secure():
    """Each request is valid for member 0 of two, but the shares are for nobody."""
    keys = f'keys {{channel: "{"a" * 32}" mask: "{"b" * 32}"}}'
    requests = [
        "fit {summed: [true, true]}",
        f'share {{size: 2 ranges: "\\1\\1" total_weight: 2 neighbours {{member: 1 {keys}}}}}',
        f'mask {{parcels {{member: 1 data: "{"c" * 112}"}}}}',
        "unmask {survivors: [0, 1]}",
    ]
    yield native("SecureRequest", *requests)
    yield native("SecureRequest", "fit {summed: [true, false] clip: 0.5}", *requests[1:])
    offer = f'offer {{{keys} seed_hash: "{"0" * 64}" ranges: "ab"}}'
    shares = [f'parcels {{parcels {{member: 1 data: "{"c" * size}"}}}}' for size in (112, 48)]
    for request, reply in zip([*requests[:2], requests[3]], [offer, *shares], strict=True):
        yield native("SecureRequest", request) + native("SecureReply", reply)


def audit():
    folder = FIXTURES / "private-v1"
    log = (folder / "audit.jsonl").read_bytes()
    yield re.sub(rb',"previous".*', b"", log)
    for name in ("audit.jsonl", "privacy.jsonl", "unmasked.jsonl"):
        yield from (folder / name).read_bytes().splitlines()


SEEDS = {
    "audit": audit(),
    "checkpoint": [
        *(path.read_bytes() for path in FIXTURES.glob("checkpoint-v*/checkpoints/*.json")),
        *(FIXTURES / "run-v1/rounds.jsonl").read_bytes().splitlines(),
    ],
    "configuration": [
        b"listen: '[::1]:80'\nrounds: 3\nmemory_budget: 1.5GiB\nround-timeout: 2m\n"
        b'insecure: true\npre: [nnm, arc]\nfit_config: &a {lr: 1e-3, n: "3", m: 0x1f}\n',
        b"class_config: {small: {batch: 8}}\n",
        b"fit_config: &a {lr: !!float 1}\nclass_config: {small: {<<: *a, n: 10_000}}\n---\n",
        b"(a >= 4GiB or not b in ['x', \"y\"]) and `c`, has(cpu_mhz) and b contains 'e'",
        (FIXTURES / "roster-v1").read_bytes(),
        b'text\n{"loss": 0.5, "n": 3, "ok": true, "note": "\\u00e9"}\n',
    ],
    "envelope": [
        *(FIXTURES / "mqtt-v1.jsonl").read_bytes().splitlines(),
        (FIXTURES / "object-v1.safetensors").read_bytes()[:-8],
        b"mqtts://a%40b@[::1]:8883/c/",
        b'{"sequence":1,"part":{"data":"ew=="}}\n{"sequence":2,"part":{"data":"fQ==","last":true}}',
        b"<Error><Code>a</Code><Message>b &amp; c.</Message><Region>d</Region></Error>",
        b"<ListVersionsResult><IsTruncated>true</IsTruncated><NextKeyMarker>a</NextKeyMarker>"
        b"<Version><Key>a</Key><VersionId>1</VersionId></Version></ListVersionsResult>",
        b"<R><AssumeRoleWithWebIdentityResult><Credentials><AccessKeyId>a</AccessKeyId>"
        b"<SecretAccessKey>b</SecretAccessKey><Expiration>2030-01-01T00:00:00.5Z</Expiration>"
        b"</Credentials></AssumeRoleWithWebIdentityResult></R>",
        b'{"AccessKeyId":"a","SecretAccessKey":"b","Expiration":"2030-01-01T00:00:00+01:00"}',
        b"[default]\n# a\nregion = b\ns3 =\n  c = d\n[profile 'e f']\n",
    ],
    "fleet": fleet(),
    "flower_app": flower_app(),
    "npy": [
        saved(np.save, np.asfortranarray(MODEL[0].astype(">f8"))),
        saved(np.save, np.array(True)),
        saved(np.savez, *MODEL),
        saved(np.savez_compressed, *MODEL),
    ],
    "patch": [bytes([kind, 9, 0, 60, 1, 60]) for kind in range(16)],
    "safetensors": [save({"a": MODEL[0], "b": MODEL[1]}, {"fedagg.order": '["b", "a"]'})],
    "secure": secure(),
    "wire": wire(),
}

for target, seeds in SEEDS.items():
    (folder := Path(sys.argv[1]) / target).mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (folder / f"seed-{number}").write_bytes(seed)
