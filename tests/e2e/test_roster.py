"""A revocation holds even if other parts of the roster are wrong."""

import hashlib
import itertools
import os
import resource
import time
from contextlib import suppress
from subprocess import TimeoutExpired

import pytest
from harness import DEADLINE, fedagg


def line(name, written=None):
    """Returns a client's line for the roster. Each client's token is its name."""
    return f"token {hashlib.sha256(name.encode()).hexdigest()} {written or name}\n".encode()


HEADING = b"version 1\n"
REVOKED, SPARED = line("n0"), line("n1")


@pytest.fixture
def roster(tmp_path):
    (tmp_path / "roster").write_bytes(HEADING + REVOKED + SPARED)
    return tmp_path / "roster"


def replace(path, contents):
    path.with_suffix(".new").write_bytes(contents)
    path.with_suffix(".new").replace(path)


def join(federation, server, number):
    return federation.swarm(server, first=number, token=f"n{number}")


@pytest.fixture
def joined(federation, roster):
    """A server and two joined clients. Tests revoke the first client, and keep the second."""
    server = federation.serve(f"--roster={roster}", "--min-clients=9")
    clients = [join(federation, server, number) for number in (0, 1)]
    server.wait_for_log(r"(?s)( joined.*){2}")
    return server, *clients


def assert_revoked(federation, server, client):
    assert client.wait() == 1
    assert "revoked" in client.log()
    assert join(federation, server, 0).wait() == 1


@pytest.mark.parametrize(
    ("contents", "warning"),
    [
        (HEADING + b"token abc new\n" + SPARED, "line 2 is skipped: a SHA-256"),
        (SPARED, "starts with the line 'version 1'"),
        (b"version 2\n" + SPARED, "line 1 is skipped"),
        (HEADING + b"token K\xf6ln\n# K\xf6ln\n" + SPARED, "line 2 is skipped: it is not UTF-8"),
        (HEADING + SPARED + "token abc new\n".encode("utf-16"), "line 3 is skipped"),
        (HEADING + REVOKED + line("n0", "other") + SPARED, "another name"),
        (HEADING + b"x\n" * 1000 + SPARED, "and 990 more bad lines"),
    ],
    ids=["bad line", "no heading", "version", "code page", "appended UTF-16", "conflict", "many"],
)
def test_the_good_lines_apply(federation, roster, joined, contents, warning):
    server, revoked, spared = joined
    replace(roster, contents)
    server.wait_for_log(warning)
    assert_revoked(federation, server, revoked)
    assert spared.process.poll() is None


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.unlink(),
        lambda path: replace(path, b""),
        lambda path: replace(path, (HEADING + SPARED).decode().encode("utf-16")),
        lambda path: os.truncate(path, 33 << 20),
    ],
    ids=["deleted", "emptied", "UTF-16", "too large"],
)
def test_a_roster_that_cannot_be_used_lists_nobody_until_it_is_fixed(
    federation, roster, joined, damage
):
    server, revoked, _ = joined
    damage(roster)
    assert_revoked(federation, server, revoked)
    replace(roster, HEADING + line("n2"))
    server.wait_for_log("now lists 1 credential")
    join(federation, server, 2)
    server.wait_for_log("n2 joined")


def test_a_roster_that_is_away_for_a_moment_revokes_nobody(roster, joined):
    server, *clients = joined
    roster.unlink()
    time.sleep(1.5)
    replace(roster, HEADING + REVOKED + SPARED + line("n2"))
    server.wait_for_log("now lists 3 credentials")
    assert "now lists 0" not in server.log()
    assert [client.process.poll() for client in clients] == [None, None]


def test_a_roster_that_keeps_changing_still_revokes(roster, joined):
    _, revoked, _ = joined
    for number in itertools.count():
        contents = HEADING + SPARED + f"# {number}\n".encode()
        replace(roster, contents)
        assert number < 100 * DEADLINE
        with suppress(TimeoutExpired):
            assert revoked.process.wait(0.01) == 1
            break


@pytest.mark.heavy  # A sanitizer opens a pipe to probe memory, so it needs descriptors too.
def test_a_lack_of_descriptors_revokes_nobody(joined):
    server, *clients = joined
    limits = resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    server.wait_for_log("keeping the roster")
    resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, limits)
    server.wait_for_log("now lists 2 credentials")
    assert [client.process.poll() for client in clients] == [None, None]


def test_a_server_starts_despite_a_bad_line_and_reads_a_comment(federation, roster):
    roster.write_bytes(HEADING + b"oops\n" + line("n0", "n0  # Berlin"))
    server = federation.serve(f"--roster={roster}")
    join(federation, server, 0)
    server.wait_for_log("(?s)line 2 is skipped.*n0 joined")


def test_certs_revokes_every_line_of_a_client_and_keeps_the_rest(tmp_path, roster):
    kept = b"token abc new\n# K\xf6ln\n" + SPARED
    own = (
        line("n0", "n0 # Berlin")
        + line("n0", "alias")
        + line("old", "n0").replace(b"token", b"tokn")
    )
    roster.write_bytes(own + kept)
    run = fedagg("certs", "--out", tmp_path, "--revoke=n0")
    assert run.returncode == 0, run.stderr
    assert "line 2 is skipped" in run.stderr
    assert roster.read_bytes() == HEADING + kept
