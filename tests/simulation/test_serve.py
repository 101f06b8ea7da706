"""fedagg.serve: its keywords, its messages, and how it lives in the caller's process."""

import json
import logging
import os
import re
import signal
import socket
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from harness import (
    DEADLINE,
    Constant,
    RunFolder,
    exit_codes,
    floats,
    free_port,
)
from harness import fedagg as command
from jupyter_client.manager import run_kernel
from toy import read_until, script, serve

import fedagg


def test_a_run_returns_its_model_and_records_and_has_a_folder(capsys):
    run = serve()
    assert run.model[0].tolist() == [6, 6, 6]
    assert run.out.parent == Path.cwd() / "runs"
    assert run.rounds == RunFolder(run.out).rounds()
    assert RunFolder(run.out).model()[0].tolist() == [6, 6, 6]
    assert "round 3/3  updates 3/3  loss 6" in capsys.readouterr().out


def test_a_complete_run_is_returned_with_a_warning(caplog):
    first = serve(out="run")
    again = serve(out="run")
    assert again.rounds == first.rounds
    assert again.model[0].tolist() == [6, 6, 6]
    assert f"nothing was run: {first.out} holds a complete run" in caplog.text


def test_every_flag_is_a_keyword():
    flags = set(re.findall(r"^  --([a-z0-9-]+)", command("serve", "--help").stdout, re.MULTILINE))
    assert len(flags) > 60
    for flag in flags:
        keyword = flag.replace("-", "_")
        with pytest.raises(ValueError, match=f"^{keyword}: expected"):
            fedagg.serve(**{keyword: object()})


def test_python_values_become_the_flags_values():
    Path("run.yaml").write_text("rounds: 7\nrule: median\nfit_config: {rate: 2}\n")
    run = serve(
        rounds=np.int64(1),
        config=Path("run.yaml"),
        fit_config={"text": "no", "number": np.float32(0.5), "on": True, "raw": b"\xff"},
        round_timeout=timedelta(minutes=2),
        shutdown_timeout=1.5,
        memory_budget=2**30,
        pre=["clip"],
        deterministic=True,
        quorum=None,
    )
    settings = json.loads((run.out / "run.json").read_text())["settings"]
    expected = {"rounds": "1", "rule": "median", "pre": "clip", "round-timeout": "2m"}
    assert settings.items() >= (expected | {"memory-budget": str(2**30)}).items()
    assert run.rounds[0]["fit"]["clients"]["0"]["metrics"] == {
        **{"rate": 2, "text": "no", "number": 0.5, "on": True},
        **{"raw": {"hex": "ff"}, "server_round": 1},
    }


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"rounds": 0}, "rounds: '0' is not a whole number"),
        ({"rounds": True}, "rounds: expected its value"),
        ({"insecure": "false"}, "insecure: expected True or False"),
        ({"rule": "krum"}, "krum needs byzantine=F"),
        ({"min_clients": 5, "max_clients": 3}, "`min_clients` 5 is over `max_clients` 3"),
        ({"listen": "0.0.0.0:0"}, "give `certs` a folder .* or `insecure`"),
        ({"fit_config": {"server_round": 1}}, "`fit_config` cannot set server_round"),
        ({"fit_config": "lr=1"}, "fit_config: expected a dict"),
        ({"class_config": {"a.b": 1}}, "no `class_` is called 'a'"),
        ({"evaluate": "accuracy"}, "evaluate: expected a function"),
        ({"evaluate": print, "evaluate_command": "true"}, "`evaluate_command` or an evaluate hook"),
        ({"select": print, "fair_share": 0.1}, "select hook cannot be combined with `fair_share`"),
        ({"initial_model": [np.array([np.nan])]}, "initial_model: .*NaN"),
        ({"initial_model": [[1.0]]}, "initial_model: expected an array"),
        ({"initial_model": "missing.npz"}, "missing.npz"),
    ],
)
def test_errors_name_keywords_and_leave_no_folder(keywords, message):
    with pytest.raises(ValueError, match=message) as raised:
        fedagg.serve(**keywords)
    assert "--" not in str(raised.value)
    assert os.listdir() == []


def test_an_unknown_keyword_gets_a_suggestion():
    with pytest.raises(TypeError, match="no keyword 'min_client'; the nearest is 'min_clients'"):
        fedagg.serve(min_client=2)


def test_a_failed_run_and_its_log_name_keywords(caplog):
    with pytest.raises(fedagg.RunFailedError, match="0 of 2 clients joined within the `join_t"):
        fedagg.serve(listen="127.0.0.1:0", join_timeout=0.1, clients_per_round=3)
    assert "`min_clients` 3 would wait for them all" in caplog.text


def test_a_port_that_is_taken_is_an_error_and_frees_the_folder():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        with pytest.raises(fedagg.RunFailedError, match="cannot listen on"):
            serve(out="run", listen=address)
    assert len(serve(out="run").rounds) == 3


def test_a_named_initial_model_comes_back_as_a_dict():
    run = serve(initial_model={"w": np.ones(3, np.float16)})
    assert list(run.model) == ["w"]
    assert run.model["w"].dtype == np.float16
    assert run.model["w"].tolist() == [7, 7, 7]


def test_flowers_own_clients_can_join(federation):
    clients = []

    def start(address):
        server = SimpleNamespace(address=address)
        clients.append(federation.flower(server, Constant("a", [floats(1, 2)])))

    run = fedagg.serve(listen="127.0.0.1:0", min_clients=1, join_timeout=DEADLINE, on_listen=start)
    assert run.model[0].tolist() == [1, 2]
    assert exit_codes(clients) == [0]


def test_without_logging_the_log_is_shown_and_the_process_is_left_as_it_was():
    with script("""
import os, resource, signal
def state():
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    return handlers, resource.getrlimit(resource.RLIMIT_NOFILE), dict(os.environ)
before = state()
toy.serve(log_format="json")
print("unchanged", state() == before)
""") as process:
        output = process.communicate(timeout=DEADLINE)[0]
    lines = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
    assert any(line["message"].startswith("listening on 127.0.0.1:") for line in lines)
    assert output.endswith("unchanged True\n")


def test_with_logging_the_log_goes_to_the_logger(caplog, capfd):
    caplog.set_level(logging.INFO, "fedagg")
    serve(progress=False)
    assert "listening on 127.0.0.1:" in caplog.text
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("hook", ["None", "lambda record: print('waiting') or time.sleep(999)"])
def test_ctrl_c_stops_the_run_so_that_it_resumes(hook):
    with script(f"""
import time
toy.serve(out="run", rounds=10**6, on_round={hook})
""") as process:
        read_until(process, "/1000000" if hook == "None" else "waiting")
        process.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in process.communicate(timeout=DEADLINE)[0]
    summary = json.loads(Path("run/run.json").read_text())
    assert (summary["state"], summary["reason"]) == ("stopped", "stopped by KeyboardInterrupt")
    rounds = summary["round"] + 2
    assert serve(out="run", rounds=rounds).model[0].tolist() == [2 * rounds] * 3


def test_a_server_on_a_daemon_thread_stops_cleanly_at_exit():
    with script("""
import threading
listening = threading.Event()
keywords = {"out": "run", "listen": "127.0.0.1:0", "on_listen": lambda address: listening.set()}
threading.Thread(target=fedagg.serve, kwargs=keywords, daemon=True).start()
listening.wait()
""") as process:
        process.communicate(timeout=DEADLINE)
    assert process.returncode == 0
    assert json.loads(Path("run/run.json").read_text())["state"] == "stopped"


def test_a_child_that_a_hook_has_forked_keeps_neither_the_port_nor_the_folder():
    with script(f"""
import os, time
def fork(round, model):
    if os.fork() == 0:
        os.close(1), os.close(2), time.sleep(999)
keywords = dict(out="run", listen="127.0.0.1:{free_port()}", progress=False)
toy.serve(rounds=1, evaluate=fork, **keywords)
print("rounds", len(toy.serve(rounds=2, **keywords).rounds))
""") as process:
        assert read_until(process, "rounds ") == "rounds 2\n"


def test_a_notebook_shows_the_progress_and_can_interrupt_and_resume():
    def execute(code, on_text=lambda text: None):
        texts = []

        def collect(message):
            if message["msg_type"] == "stream":
                texts.append(message["content"]["text"])
                on_text(texts[-1])

        reply = kernel.execute_interactive(code, output_hook=collect, timeout=DEADLINE)
        return reply["content"].get("ename"), "".join(texts)

    with run_kernel() as kernel:
        execute(f"import os, sys; sys.path.insert(0, {str(Path(__file__).parent)!r}); import toy")
        pending = [int(execute("print(os.getpid())")[1])]

        def interrupt_once(text):
            if "/1000000" in text and pending:
                os.kill(pending.pop(), signal.SIGINT)

        error, text = execute("toy.serve(out='run', rounds=10**6)", interrupt_once)
        assert error == "KeyboardInterrupt"
        assert "listening on" in text
        rounds = json.loads(Path("run/run.json").read_text())["round"] + 1
        code = f"print('model', toy.serve(out='run', rounds={rounds}).model[0][0])"
        assert f"model {2.0 * rounds}" in execute(code)[1]
        code = "print(toy.simulate(lambda i: toy.Adder(5), workers=2, progress=True).model[0][0])"
        error, text = execute(code)
        assert error is None
        assert "3/3" in text
        assert "18.0" in text
