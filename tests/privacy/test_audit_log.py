"""The audit log, and `fedagg verify`."""

import hashlib
import json
import re
import shutil
from datetime import UTC, datetime
from pathlib import Path

import pytest
from harness import ROOT, STEERED, Constant, Federation, exit_codes, fedagg, floats, request


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def entries(folder):
    return [json.loads(line) for line in (folder / "audit.jsonl").read_bytes().splitlines()]


def printed_hash(log):
    return re.findall(r"ends with the hash (\w{64})", log)[-1]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    with Federation(tmp_path_factory.mktemp("finished")) as federation:
        server = federation.serve(*STEERED, "--rounds=9")
        swarm = federation.swarm(server, clients=2)
        for step in (["train", "--rounds=2"], ["save"], ["eval"], ["train", "--rounds=2"]):
            server.ctl(*step)
        server.ctl("stop")
        assert server.wait() == swarm.wait() == 0
        assert printed_hash(swarm.log()) == printed_hash(server.log())
        return server


@pytest.fixture
def folder(finished, tmp_path):
    return shutil.copytree(finished.path, tmp_path / "copy")


def test_an_auditor_can_follow_the_chain_without_fedagg(finished):
    previous, announced = None, []
    for line in (finished.path / "audit.jsonl").read_bytes().splitlines():
        entry = json.loads(line)
        assert entry["previous"] == previous
        assert entry["hash"] == (previous := sha256(line.rpartition(b',"hash":"')[0]))
        if entry.get("file") == "rounds.jsonl":
            announced.append(entry["line_sha256"])
    assert previous == printed_hash(finished.log())
    lines = (finished.path / "rounds.jsonl").read_bytes().splitlines(keepends=True)
    assert announced == [sha256(line) for line in lines]
    last = finished.rounds()[-1]
    assert last["model_sha256"] == sha256((finished.path / "model.safetensors").read_bytes())
    assert 0 < (datetime.now(UTC) - datetime.fromisoformat(last["time"])).total_seconds() < 3600
    assert fedagg("verify", finished.path, f"--hash={previous}").returncode == 0


def test_a_change_to_any_record_or_model_is_named(folder):
    files = [*folder.glob("*.jsonl"), *folder.glob("*.safetensors"), *folder.glob("saved/*")]
    files += folder.glob("checkpoints/*.model.safetensors")
    assert len(files) >= 8
    for file in files:
        whole = file.read_bytes()
        changes = [
            whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in (12, len(whole) - 3)
        ]
        for changed in (*changes, whole[:-1], whole + whole):
            file.write_bytes(changed)
            run = fedagg("verify", folder)
            assert (run.returncode, file.name in run.stderr) == (1, True), (file, run.stderr)
        file.write_bytes(whole)
    assert fedagg("verify", folder).returncode == 0


@pytest.mark.parametrize("name", ["rounds.jsonl", "audit.jsonl"])
def test_a_line_that_is_removed_or_moved_is_found(folder, name):
    lines = (folder / name).read_bytes().splitlines(keepends=True)
    for changed in (lines[1:], lines[:-1], [], [lines[0], lines[2], lines[1], *lines[3:]]):
        (folder / name).write_bytes(b"".join(changed))
        assert fedagg("verify", folder).returncode == 1


def test_what_is_added_or_gone_is_refused_or_remarked_on(federation, folder):
    (folder / "checkpoints/000099.model.safetensors").write_text("junk")
    (folder / "rounds.undone.jsonl").write_text("junk\n")
    (folder / "best.safetensors").unlink()
    remarks = fedagg("verify", folder).stdout
    assert all(name in remarks for name in ("000099", "rounds.undone", "best.safetensors"))
    server = federation.serve("--rounds=1", "--evaluate-every=0")
    assert federation.swarm(server, clients=2).wait() == server.wait() == 0
    shutil.copy(server.path / "model.safetensors", server.path / "best.safetensors")
    assert "best.safetensors is not the model" in fedagg("verify", server.path).stderr


def test_the_first_changed_round_is_named(folder):
    text = (folder / "rounds.jsonl").read_text()
    (folder / "rounds.jsonl").write_text(re.sub(r'("round":[34],"attempt":)1', r"\g<1>2", text))
    assert "line 3: this record of round 3" in fedagg("verify", folder).stderr


def test_a_kept_hash_shows_a_log_that_was_written_again(federation, finished, folder):
    kept = f"--hash={printed_hash(finished.log())}"
    for out in (folder, None):
        server = federation.serve("--rounds=5", out=out)
        assert federation.swarm(server, clients=2).wait() == server.wait() == 0
        assert fedagg("verify", server.path).returncode == 0
        wanted = "goes on after it" if out else "does not have that hash"
        assert wanted in fedagg("verify", server.path, kept).stderr


def test_each_start_has_its_whole_configuration_and_no_secret(federation, tmp_path):
    (tmp_path / "admin").write_text("hush-admin-token-0123456789")
    (tmp_path / "run.yaml").write_text(
        "round_timeout: 7m\nfit_config: {api_key: hush-1, lr: 0.5}\n"
    )
    flags = [
        f"--config={tmp_path}/run.yaml",
        f"--admin-token-file={tmp_path}/admin",
        "--http=127.0.0.1:0",
    ]
    flags += [
        "--evaluate-command=KEY=hush-2 echo {}",
        "--evaluate-config=url=s3://u:hush-3@h/b?hush",
    ]
    flags += ["--evaluate-config=db=pg://u:hush?4@h", "--fit-config=pin_token=54321"]
    flags += ["--fit-config=max_tokens=512"]
    for rounds in (1, 2):
        server = federation.serve(*flags, f"--rounds={rounds}", out=tmp_path / "run")
        assert federation.swarm(server, clients=2).wait() == server.wait() == 0
    for file in filter(Path.is_file, server.path.rglob("*")):
        assert not re.search(rb'hush|[="]54321[" ]', file.read_bytes()), file
    first, second = (entry for entry in entries(server.path) if entry["kind"] == "start")
    assert [start["configuration"]["rounds"] for start in (first, second)] == ["1", "2"]
    assert first["configuration"].items() >= {("round-timeout", "7m"), ("fit-config.lr", "0.5")}
    assert first["configuration"]["fit-config.max_tokens"] == "512"
    assert first["configuration"]["evaluate-config.url"] == "s3://h/b"
    recorded = {key.partition(".")[0] for key in first["configuration"] | first["defaults"]}
    every_flag = set(re.findall(r"^  --([\w-]+)", fedagg("serve", "--help").stdout, re.M))
    assert len(every_flag) > 50
    assert every_flag - recorded <= {"config", "help"}


def test_each_contributors_credential_is_recorded_but_not_shown(federation, tmp_path):
    certs = tmp_path / "certs"
    token = fedagg("certs", f"--out={certs}", "--clients=n0", "--tokens=n1").stdout.split()[-1]
    server = federation.serve(f"--certs={certs}", *STEERED)
    files = {"certificate": certs / "clients/n0.pem", "key": certs / "clients/n0.key"}
    federation.swarm(server, ca=certs / "ca.pem", **files)
    federation.swarm(server, ca=certs / "ca.pem", first=1, token=token)
    server.ctl("train", "--rounds=1")
    roster = (certs / "roster").read_text().splitlines()
    for name, fit in server.rounds()[0]["fit"]["clients"].items():
        assert f"{fit['credential']} {name}" in roster
    assert sha256(token.encode()) in (server.path / "rounds.jsonl").read_text()
    status, shown = request(server.url + "api/attempts/0")
    assert (status, "credential" in shown) == (200, False)


class KeepsHash:
    def __init__(self, path):
        self.path = path

    def __call__(self, model):
        self.path.write_text(model.record_hash)


def test_a_python_client_gets_the_last_hash(federation, tmp_path):
    server = federation.serve("--rounds=1", "--min-clients=1")
    on_model = KeepsHash(tmp_path / "hash")
    client = federation.native(server, Constant("a", [floats(1)]), on_model=on_model)
    assert [server.wait(), *exit_codes([client])] == [0, 0]
    assert (tmp_path / "hash").read_text() == printed_hash(server.log())


def test_the_chain_of_a_released_run_starts_when_it_is_resumed(federation, tmp_path):
    folder = shutil.copytree(ROOT / "tests/fixtures/release-0.1.0", tmp_path / "old")
    assert "has none until it is resumed" in fedagg("verify", folder).stderr
    rule = ["--rule=centered-clipping", "--rule-option=tau=0.5", "--optimizer=fedadam"]
    server = federation.serve("--rounds=3", "--deterministic", *rule, out=folder)
    assert federation.swarm(server, clients=2).wait() == server.wait() == 0
    run = fedagg("verify", folder)
    assert (run.returncode, "after 2 records" in run.stdout) == (0, True)
    text = (folder / "rounds.jsonl").read_text()
    (folder / "rounds.jsonl").write_text(text.replace('"n0"', '"n7"', 1))
    assert "its first 2 lines changed" in fedagg("verify", folder).stderr
