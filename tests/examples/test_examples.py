"""Runs each shell block of examples/README.md unchanged, except that it uses free ports."""

import os
import shutil

import huggingface_hub
import pytest
from harness import BUILD, FEDAGG, ROOT, RunFolder, free_port, run_to_the_end
from safetensors.numpy import load_file

SECTIONS = (ROOT / "examples/README.md").read_text().split("\n## ")[1:]
BLOCKS = {text.split("\n")[0]: text.split("```sh\n")[1].split("```")[0] for text in SECTIONS}


@pytest.fixture
def paste(tmp_path):
    def run(title, **env):
        port = str(free_port())
        leftovers = shutil.ignore_patterns("runs", "build")
        shutil.copytree(ROOT / "examples", tmp_path, ignore=leftovers, dirs_exist_ok=True)
        for path in tmp_path.glob("*.yaml"):
            path.write_text(path.read_text().replace("8080", port))
        # A bare `wait` would hide the failures of what runs in the background.
        script = 'wait() { for job in "${jobs[@]}"; do builtin wait "$job"; done; }\n'
        script += BLOCKS[title].replace("8080", port).replace(" &\n", " & jobs+=($!)\n")
        for other_port in (":8000", " 9094"):
            script = script.replace(other_port, f"{other_port[0]}{free_port()}")
        env |= {"PATH": f"{FEDAGG.parent}:{os.environ['PATH']}", "OMP_NUM_THREADS": "1"}
        return run_to_the_end("bash", "-ec", script, cwd=tmp_path, env=os.environ | env)

    return run


def test_every_block_has_a_test():
    with open(__file__) as file:
        tests = file.read()
    assert [title for title in BLOCKS if f'paste("{title}"' not in tests] == []


def test_a_flower_app(paste, tmp_path):
    paste("Moving a Flower project over", FLWR_HOME=str(tmp_path / "home"))
    last = RunFolder(tmp_path / "runs/flower-app").rounds()[1]
    assert len(last["accepted"]) == 2
    assert last["metrics"]["accuracy"] > 0.78


def test_an_older_flower_project(paste, tmp_path):
    paste("An older Flower project")
    assert RunFolder(tmp_path / "runs/flower").rounds()[2]["metrics"]["accuracy"] > 0.8


def test_pytorch(paste, tmp_path):
    assert "All keys matched" in paste("PyTorch")
    assert RunFolder(tmp_path / "runs/pytorch").rounds()[1]["metrics"]["accuracy"] > 0.8


def test_keras(paste, tmp_path):
    paste("Keras")
    assert RunFolder(tmp_path / "runs/keras").rounds()[1]["metrics"]["accuracy"] > 0.75
    assert {path.name for path in tmp_path.glob("*.keras")} == {"site-0.keras", "site-1.keras"}


def test_cpp_against_the_installed_sdk(paste, tmp_path):
    prefix = tmp_path / "prefix"
    run_to_the_end("cmake", "--install", BUILD, "--component=sdk", "--prefix", prefix)
    paste("C++", CMAKE_PREFIX_PATH=str(prefix))
    line = RunFolder(tmp_path / "runs/cpp").named_tensors()["line"]
    assert line == pytest.approx([3, 1], abs=0.01)


def test_selection(paste, tmp_path):
    paste("Choosing by hardware")
    run = RunFolder(tmp_path / "runs/fleet")
    assert run.fleet()["initial_parameters_from"] == "workstation"
    for record in run.rounds():
        sizes = {
            name: fit["metrics"]["batch_size"] for name, fit in record["fit"]["clients"].items()
        }
        assert sizes == {"workstation": 64, "laptop": 64, "jetson": 8}


def test_lora(paste, tmp_path):
    try:
        huggingface_hub.hf_hub_download("distilbert/distilgpt2", "config.json")
    except OSError:
        pytest.skip("the model cannot be downloaded")
    assert "You may distribute " in paste("LoRA")
    run = RunFolder(tmp_path / "runs/lora")
    assert run.rounds()[2]["loss"] < run.rounds()[0]["loss"]
    adapter = load_file(run.path / "adapter_model.safetensors")
    assert all(".lora_" in name and tensor.any() for name, tensor in adapter.items())


def test_sweep(paste, tmp_path):
    lines = paste("Rules against attacks").splitlines()
    table = {line[:22].strip(): list(map(float, line[22:].split())) for line in lines}
    assert len(table) == 14
    unattacked, flipped = table["fedavg"][:2]
    assert flipped < 20 < 75 < unattacked
    assert min(table["nnm trimmed-mean"]) > 70
    assert (tmp_path / "attacks.png").read_bytes().startswith(b"\x89PNG")
