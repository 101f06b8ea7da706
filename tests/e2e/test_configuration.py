"""A setting or a credential means what the user typed, or the program stops and gives the cause."""

import ssl
import zipfile

import numpy as np
import pytest
from harness import fedagg


def refusal(folder, *flags):
    run = fedagg("serve", "--listen=127.0.0.1:0", "--join-timeout=1ms", *flags, cwd=folder)
    assert (run.returncode, run.stdout) == (2, "")
    assert not (folder / "runs").exists()
    return run.stderr


def test_an_unclosed_quote_does_not_hide_the_rule(tmp_path):
    (tmp_path / "run.yaml").write_text('fit_config:\n  note: "trial\nrule: median\n')
    assert "run.yaml:2: not valid YAML: a quote is not closed" in refusal(
        tmp_path, "--config=run.yaml"
    )


@pytest.mark.parametrize("flag", ["--fit-config", "--evaluate-config"])
@pytest.mark.parametrize(
    ("pairs", "cause"),
    [
        (["augment=no"], "augment: 'no' is not a boolean"),
        (["steps=10_000"], "steps: '10_000' is not a number"),
        (["lr=0,05"], "lr: '0,05' is not a number"),
        (["lr=0.05,epochs=2"], "holds another KEY=VALUE"),
        (["k" * 300 + "=1"], "over the limit of 256 bytes"),
        ([f"k{i}=1" for i in range(1024)], "over the limit of 1024"),
        ([f"k{i}=" + "x" * 110_000 for i in range(10)], "over the limit of 1 MiB"),
    ],
)
def test_a_slip_in_a_task_config_stops_the_start(tmp_path, flag, pairs, cause):
    assert cause in refusal(tmp_path, *(f"{flag}={pair}" for pair in pairs))


@pytest.fixture
def certs(tmp_path):
    assert fedagg("certs", "--tokens=a", cwd=tmp_path).returncode == 0
    return tmp_path / "certs"


@pytest.mark.parametrize("name", ["server.pem", "server.key", "ca.pem", "roster"])
@pytest.mark.parametrize(
    ("save", "cause"),
    [
        (lambda text: text.encode("utf-16"), "not as UTF-16"),
        (lambda text: text.replace(" ", "\N{NO-BREAK SPACE}").encode(), "no-break space"),
    ],
)
def test_a_credential_that_cannot_be_read_says_why(tmp_path, certs, name, save, cause):
    (certs / name).write_bytes(save((certs / name).read_text()))
    log = refusal(tmp_path, "--certs=certs")
    assert name in log
    assert cause in log


def test_an_admin_token_in_utf16_says_so(tmp_path):
    (tmp_path / "token").write_text("0123456789abcdef\r\n", "utf-16")
    assert "not as UTF-16" in refusal(tmp_path, "--admin-token-file=token")


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("server.pem", lambda own, _: ssl.PEM_cert_to_DER_cert(own), "it is DER, not PEM"),
        ("server.pem", lambda own, _: own.replace("\n", "\r").encode(), "lone carriage return"),
        ("server.pem", lambda own, ca: (ca + own).encode(), "certificate 2 belongs to the key"),
        ("ca.pem", lambda own, ca: (ca + own[:200]).encode(), "certificate 2 is damaged"),
    ],
)
def test_a_certificate_in_the_wrong_form_says_so(tmp_path, certs, name, change, cause):
    own, ca = (certs / "server.pem").read_text(), (certs / "ca.pem").read_text()
    (certs / name).write_bytes(change(own, ca))
    assert cause in refusal(tmp_path, "--certs=certs")


def test_an_npz_in_bzip2_is_read_however_small_it_is(tmp_path):
    values = np.zeros(2_000_000, np.float32)
    values[-1] = 3
    archive = zipfile.ZipFile(tmp_path / "a.npz", "w", zipfile.ZIP_BZIP2)
    with archive, archive.open("w.npy", "w") as member:
        np.save(member, values)
    run = fedagg("aggregate", "a.npz", "--out=mean.npy", "--backend=cpu", cwd=tmp_path)
    assert run.returncode == 0, run.stderr
    assert np.array_equal(np.load(tmp_path / "mean.npy"), values)
