import json
import math
import os
import platform
import re
import socket

import pytest
from harness import ROOT, fedagg


@pytest.mark.parametrize(
    ("command", "page"),
    [
        ("serve", "serve"),
        ("client", "client"),
        ("demo", "client"),
        ("probe", "client"),
        ("aggregate", "files"),
        ("bench", "benchmarks"),
        ("certs", "security"),
        ("status", "monitoring"),
        ("compare", "results"),
        ("experiment", "experiments"),
    ],
)
def test_help_shows_an_example_and_the_manual_has_every_flag(command, page):
    run = fedagg(command, "--help")
    assert run.returncode == 0
    assert f"Example:\n  fedagg {command}" in run.stdout
    manual = (ROOT / "docs" / f"{page}.md").read_text()
    flags = re.findall(r"^  (--[\w-]+)", run.stdout, re.MULTILINE)
    assert flags
    assert [flag for flag in flags if f"`{flag}" not in manual] == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "Subcommands"),
        ("sevre", "unknown command 'sevre'"),
        ("serve --min_clients 3", "it is spelled --min-clients"),
        ("serve run.yaml", "--config run.yaml"),
        ("serve --initial-model=.", "is a folder"),
        ("serve --round=3", "the nearest is 'rounds'"),
        ("serve --rounds", "--rounds"),
        ("serve --rounds=-1", "--rounds: '-1' is not a whole number"),
        ("serve extra", "unexpected 'extra'"),
        ("serve --rule=krum", "needs --byzantine"),
        ("serve --rule=krum --byzantine=1 --clients-per-round=4", "needs 5 updates"),
        ("serve --quorum=3 --clients-per-round=2", "--quorum 3 is over --clients-per-round 2"),
        ("serve --fit-config=server_round=1", "cannot set server_round"),
        ("serve --config=absent.yaml", "cannot open absent.yaml"),
        ("serve --initial-model=absent", "cannot open absent"),
        ("serve --rule=smea --byzantine=9 --min-clients=30", "has a limit of 20 updates, got 30"),
        ("serve --pre=nnm,", "--pre: the value is empty"),
        ("serve --optimizer=fedadam --optimizer-option=lr=1", "has no option 'lr'"),
        ("serve --memory-budget=1MB", "is under 16 MiB"),
        ("serve --maximize=server.f1", "a metric of the --evaluate-command, and there is none"),
        ("serve --patience=2 --evaluate-every=0", "which --evaluate-every 0 turns off"),
        ("serve --minimize=loss --maximize=accuracy", "not both"),
        ("serve --deterministic --clients-per-round=3", "keeps to its --min-clients of 2"),
        ("serve --require=ram_bytes>=4GiX", "--require: at character 13, 'GiX': expected a unit"),
        ("serve --select=fastest", "is not one of random, strongest, speed, oort"),
        ("serve --over-select=0.3", "is not a factor from 1"),
        ("serve --fair-share=10", "is not a share from 0 to 1"),
        ("serve --fair-share=0.1", "--fair-share needs --clients-per-round"),
        ("serve --class=cpu_cores==4", "is not NAME=EXPR"),
        ("serve --class=cpu_cores<=4", "write NAME=EXPR"),
        ("serve --class=a=b --class-config=b.lr=1", "no --class is called 'b'"),
        ("serve --class=a=b --class-config=a.server_round=1", "cannot set server_round"),
        ("serve --deterministic --select=speed", "speed: the model would depend on timing"),
        ("serve --deterministic --over-select=2", "select: the model would depend on timing"),
        ("serve --listen=0.0.0.0:0", "no TLS or authentication"),
        ("serve --tls-cert=a.pem", "needed together"),
        ("serve --certs=absent", "cannot open absent/server.pem"),
        ("serve --mqtt=mqtt://127.0.0.1:1", "--mqtt, --s3 and --run-id are needed together"),
        ("serve --mqtt=mqtt://a.invalid --s3=https://a.invalid/b --run-id=c", "use mqtts://"),
        ("serve --mqtt=mqtts://a.invalid --s3=http://a.invalid/b --run-id=c", "use https://"),
        ("serve --mqtt=mqtts://a.invalid --s3=https://a.invalid --run-id=c", "https://HOST/BUCKET"),
        ("serve --mqtt=mqtts://a:b@a.invalid --s3=s3://b --run-id=c", "may hold no password"),
        ("serve --mqtt=mqtts://a.invalid --s3=https://a.invalid/b --run-id=a/#", "the run id"),
        ("client --server=mqtts://a.invalid --name=a", "needs a name and the server's run id"),
        ("client --server=mqtt://a.invalid --name=a --run-id=c", "use mqtts://"),
        ("client --run-id=c", "only with a server that starts mqtt://"),
        ("certs --clients=../a", "is not up to 64 letters"),
        ("certs --hosts=a:8080", "without a port"),
        ("certs --revoke=a", "lists no 'a'"),
        ("client --ca=absent", "cannot open absent"),
        ("bench --instruction-set=MMX", "'MMX' is not among this processor's"),
        ("bench --rule=bulyan --byzantine=8", "needs 35 updates"),
        ("bench --clients=100000 --size=1000000000", "do not fit"),
        ("client --data=absent", "dataset-fashion-mnist"),
        ("client --shard=3/2", "is not a shard"),
        ("demo --rule=krum --attackers=4", "needs 11 updates"),
    ],
)
def test_bad_usage_exits_2_with_the_cause_and_leaves_nothing(tmp_path, arguments, cause):
    run = fedagg(*arguments.split(), cwd=tmp_path)
    assert (run.returncode, run.stdout) == (2, "")
    assert cause in run.stderr
    assert list(tmp_path.iterdir()) == []


def test_probe_reports_this_machine():
    properties = json.loads(fedagg("probe", "--json").stdout)
    assert properties["cpu_arch"] == platform.machine()
    cores = min(len(os.sched_getaffinity(0)), properties.get("cpu_limit", math.inf))
    assert properties["cpu_cores"] == math.ceil(cores)
    ram = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    assert properties["ram_bytes"] == min(ram, properties.get("ram_limit_bytes", ram))
    assert re.search(rf"^cpu_cores +{properties['cpu_cores']}$", fedagg("probe").stdout, re.M)


def test_a_client_without_a_server_gives_up():
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{ours.getsockname()[1]}"
        run = fedagg("client", "--server", address, "--connect-timeout=300ms")
    assert run.returncode == 1
    assert f"no server answered at {address} within 300ms" in run.stderr


def test_bench_reports_each_rule_against_its_floors():
    flags = ["bench", "--size=2000", "--repeat=1", "--dtype=bfloat16", "--backend=cpu"]
    report = json.loads(fedagg(*flags, "--json").stdout)
    cpu = report["cpu"]
    assert (report["clients"], report["byzantine"], len(cpu["rules"])) == (32, 7, 13)
    assert "has a limit of" in cpu["rules"].pop("smea")["skipped"]
    table = fedagg(*flags).stdout
    for rule, timing in cpu["rules"].items():
        assert timing["reads"] == pytest.approx(timing["seconds"] / cpu["read_seconds"])
        assert timing["fma_floors"] == pytest.approx(timing["seconds"] / cpu["fma_seconds"])
        assert re.search(rf"^{rule} +\d", table, re.M)
