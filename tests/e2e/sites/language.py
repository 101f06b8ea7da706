"""Sites that fine-tune a language model from its folder, in full or as a LoRA adapter."""

from pathlib import Path

import peft
import torch
from transformers import AutoModelForCausalLM

TEXTS = [Path("/usr/share/common-licenses", name) for name in ("GPL-3", "Apache-2.0", "MPL-2.0")]
TOKENS = 32


def passages(index):
    """Returns training and test tokens. Each byte is a token, so any vocabulary works."""
    tokens = torch.tensor(list(TEXTS[index].read_bytes()[: 6 * TOKENS])).view(6, TOKENS)
    return tokens[:4], tokens[4:]


def loss_of(model, tokens):
    return model(tokens, labels=tokens).loss


def mean_loss(model):
    with torch.no_grad():
        return sum(loss_of(model.eval(), passages(i)[1]).item() for i in range(3)) / 3


def with_new_adapter(base):
    config = peft.LoraConfig(r=4, target_modules=["c_attn"], fan_in_fan_out=True)
    return peft.get_peft_model(AutoModelForCausalLM.from_pretrained(base), config)


class Site:
    """A client that knows only the order of its own state_dict, as a Flower client does."""

    def __init__(self, base, is_lora, index):
        self.base, self.is_lora, self.index, self.model = base, is_lora, index, None

    def get_parameters(self, config):
        if self.model is None:
            torch.set_num_threads(1)
            load = with_new_adapter if self.is_lora else AutoModelForCausalLM.from_pretrained
            self.model = load(self.base)
        return (
            peft.get_peft_model_state_dict(self.model) if self.is_lora else self.model.state_dict()
        )

    def load(self, parameters):
        state = dict(zip(self.get_parameters({}), map(torch.tensor, parameters), strict=True))
        if self.is_lora:
            peft.set_peft_model_state_dict(self.model, state)
        else:
            self.model.load_state_dict(state)

    def fit(self, parameters, config):
        self.load(parameters)
        optimizer = torch.optim.Adam(
            self.model.train().parameters(), 5e-3 if self.is_lora else 1e-4
        )
        for batch in passages(self.index)[0].split(2):
            loss_of(self.model, batch).backward()
            optimizer.step()
            optimizer.zero_grad()
        return self.get_parameters(config), 4, {}

    def evaluate(self, parameters, config):
        self.load(parameters)
        with torch.no_grad():
            return loss_of(self.model.eval(), passages(self.index)[1]).item(), 2, {}
