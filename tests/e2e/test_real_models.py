"""Hub checkpoints and BatchNorm networks, trained for real with default flags."""

import numpy as np
import pytest
from harness import DEADLINE, exit_codes
from safetensors import safe_open
from sites.common import SITES, Site

pytestmark = [pytest.mark.frameworks, pytest.mark.filterwarnings("ignore")]


def pretrained_folder(backend, folder):
    """Returns DistilGPT2's downloaded folder. The simulator gets a small, sharded GPT-2 instead."""
    import huggingface_hub
    import transformers

    if backend.kind == "simulated":
        config = transformers.GPT2Config(
            vocab_size=256, n_positions=32, n_embd=16, n_layer=11, n_head=2
        )
        transformers.GPT2LMHeadModel(config).save_pretrained(folder, max_shard_size="60KB")
        assert (folder / "model.safetensors.index.json").exists()
        return str(folder)
    try:
        files = ["config.json", "generation_config.json", "model.safetensors", "tokenizer*"]
        return huggingface_hub.snapshot_download("distilbert/distilgpt2", allow_patterns=files)
    except OSError:
        pytest.skip("the model cannot be downloaded")


@pytest.mark.parametrize("how", ["in full", "as LoRA"])
def test_a_fine_tuned_model_loads_with_the_loss_that_was_reported(
    federation, backend, tmp_path, how
):
    import peft
    from sites import language
    from transformers import AutoModelForCausalLM

    start = base = pretrained_folder(backend, tmp_path / "base")
    is_lora = how == "as LoRA"
    if is_lora:
        language.with_new_adapter(base).save_pretrained(start := tmp_path / "adapter")
    flags = [f"--initial-model={start}", "--rounds=2", "--min-clients=3", *backend.flags]
    server = federation.serve(*flags, **backend.options)
    sites = [federation.native(server, language.Site(base, is_lora, i)) for i in range(3)]
    assert server.process.wait(5 * DEADLINE) == 0
    assert exit_codes(sites) == [0] * 3

    untrained = AutoModelForCausalLM.from_pretrained(base)
    before = language.mean_loss(untrained)
    if is_lora:
        result = peft.PeftModel.from_pretrained(untrained, server.path)
    else:
        result = AutoModelForCausalLM.from_pretrained(server.path)
    last = server.rounds()[-1]
    print(f"loss: {before} before, {last['loss']} reported, {language.mean_loss(result)} loaded")
    assert len(last["accepted"]) == 3
    assert last["loss"] < before - 1e-4
    assert language.mean_loss(result) == pytest.approx(last["loss"], rel=1e-6)
    with safe_open(server.path / "model.safetensors", "numpy") as file:
        assert "lm_head.weight" not in set(file.keys())


@pytest.mark.parametrize("method", ["--optimizer=fedadam", "--pre=clip"])
def test_flower_clients_with_batch_norm_need_no_list_of_buffers(federation, backend, method):
    def run(*flags):
        sites = [Site("pytorch", index) for index in range(SITES)]
        flags += ("--rounds=3", method, f"--properties-timeout={DEADLINE}", *backend.flags)
        return federation.run(sites, *flags, **backend.options)

    recognised, explicit = run(), run("--buffers=4,5")
    for ours, theirs in zip(recognised.model(), explicit.model(), strict=True):
        np.testing.assert_array_equal(ours, theirs)
    last = recognised.rounds()[-1]
    print(f"accuracy: {last['metrics']['accuracy']}")
    assert np.all(recognised.model()[5] > 0)
    assert last["metrics"]["accuracy"] > 0.5
