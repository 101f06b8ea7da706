"""Fine-tunes a language model with LoRA, on texts that never leave their sites.

lora.py start FOLDER       writes the untrained adapter, for --initial-model
lora.py join ADDRESS TEXT  trains on the file TEXT
lora.py write RUN PROMPT   continues PROMPT, using the adapter in the run folder RUN
"""

import sys
from pathlib import Path
from typing import Any

import torch
from peft import (
    LoraConfig,
    PeftModel,
    get_peft_model,
    get_peft_model_state_dict,
    set_peft_model_state_dict,
)
from transformers import AutoModelForCausalLM, AutoTokenizer

import fedagg

BASE = "distilbert/distilgpt2"
LORA = LoraConfig(r=8, lora_alpha=16, target_modules=["c_attn"], fan_in_fan_out=True)
TOKENS, BATCH, STEPS = 48, 2, 5

tokenizer = AutoTokenizer.from_pretrained(BASE)
model = get_peft_model(AutoModelForCausalLM.from_pretrained(BASE), LORA)


def adapter() -> Any:
    """Only the adapter is sent. It is 0.6 MB, while the whole model is 330 MB."""
    return get_peft_model_state_dict(model)


class Site:
    def __init__(self, text: str) -> None:
        tokens = tokenizer(" ".join(text.split()), return_tensors="pt", verbose=False).input_ids[0]
        passages = tokens.unfold(0, TOKENS, TOKENS)
        self.test, self.train = passages[:4], passages[4:]

    def get_parameters(self, config: dict[str, Any]) -> Any:
        """Every global model arrives in the order of this dict."""
        return adapter()

    def set_parameters(self, parameters: list[Any]) -> None:
        named = zip(adapter(), map(torch.tensor, parameters), strict=True)
        set_peft_model_state_dict(model, dict(named))

    def fit(self, parameters: list[Any], config: dict[str, Any]) -> tuple[Any, int, Any]:
        self.set_parameters(parameters)
        optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=2e-3)
        for batch in self.train[torch.randperm(len(self.train))].split(BATCH)[:STEPS]:
            optimizer.zero_grad()
            model(batch, labels=batch).loss.backward()
            optimizer.step()
        return adapter(), len(self.train), {}

    def evaluate(self, parameters: list[Any], config: dict[str, Any]) -> tuple[float, int, Any]:
        self.set_parameters(parameters)
        with torch.no_grad():
            return model(self.test, labels=self.test).loss.item(), len(self.test), {}


match sys.argv[1:]:
    case ["start", folder]:
        model.save_pretrained(folder)
    case ["join", address, file]:
        fedagg.start_client(address, Site(Path(file).read_text()), name=Path(file).name)
    case ["write", run, prompt]:
        tuned = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(BASE), run)
        words = tuned.generate(**tokenizer(prompt, return_tensors="pt"), max_new_tokens=20)
        print(tokenizer.decode(words[0]))
    case _:
        sys.exit(__doc__)
