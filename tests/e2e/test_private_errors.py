"""The text of a C++ client's error stays at the site, unless the site opts in."""

import pytest
from harness import fedagg

SECRET = "patient 0042"


def all_that_the_server_has(server):
    server.wait()
    files = [path.read_text("latin-1") for path in server.path.rglob("*") if path.is_file()]
    return "\n".join([server.log(), server.output(), *files])


@pytest.mark.parametrize(
    ("options", "told"),
    [({"throw": SECRET}, "std::out_of_range"), ({"fail": SECRET}, "it failed: an error")],
)
def test_only_the_kind_of_error_leaves_the_site(federation, options, told):
    server = federation.serve("--rounds=1", "--min-clients=1")
    client = federation.swarm(server, **options)
    seen = all_that_the_server_has(server)
    assert told in seen
    assert SECRET not in seen
    assert SECRET in client.log()


@pytest.mark.parametrize("how", ["throw", "fail"])
def test_a_site_may_opt_in(federation, how):
    server = federation.serve("--rounds=1", "--min-clients=1")
    federation.swarm(server, share_errors=1, **{how: SECRET})
    assert f"it failed: {SECRET}" in all_that_the_server_has(server)


@pytest.mark.parametrize("flags", [[], ["--share-errors"]])
def test_the_reference_client_says_what_is_wrong_with_the_servers_settings(federation, flags):
    server = federation.serve("--rounds=1", "--min-clients=1", "--fit-config=epochs=0")
    run = fedagg("client", "--server", server.address, "--shard=0/100", "--backend=cpu", *flags)
    assert run.returncode == 1
    assert "it failed: epochs must be a whole number" in all_that_the_server_has(server)
