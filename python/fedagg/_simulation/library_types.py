"""Recognises the objects of libraries without importing those libraries."""

import sys
from typing import Any


def is_instance(value: Any, module: str, name: str) -> bool:
    """If the module has not been imported, the value cannot be of its class."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def package_of(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]


def is_torch_network(value: Any) -> bool:
    return is_instance(value, "torch.nn", "Module")


def is_torch_optimizer(value: Any) -> bool:
    return is_instance(value, "torch.optim", "Optimizer")


def is_plain_tensor(value: Any) -> bool:
    """True for a dense PyTorch tensor with ordinary values. False for a subclass of Tensor."""
    torch = sys.modules.get("torch")
    if torch is None or type(value) is not torch.Tensor:
        return False
    is_special = value.is_quantized or value.is_meta or value.is_nested
    return value.layout == torch.strided and not is_special
