from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

VERSION: str

def hardware_properties() -> dict[str, bool | int | float | str]: ...
def may_stand_for(sent_dtype: str, own_dtype: str, /) -> bool: ...

class GpuError(RuntimeError): ...

class GpuArray:
    def __init__(self, dlpack_capsule: object, /) -> None: ...

class Aggregator:
    def __init__(
        self,
        rule: str,
        byzantine: int | None,
        options: dict[str, bool | int | float | str],
        pre: Sequence[str],
        optimizer: str,
        optimizer_options: dict[str, bool | int | float | str],
        buffers: Sequence[str] | None,
        single_round: bool,
        backend: str,
        modules: str,
    ) -> None: ...
    @property
    def description(self) -> str: ...
    @property
    def warnings(self) -> list[str]: ...
    @property
    def least_updates(self) -> int: ...
    def run(
        self,
        layout: Sequence[tuple[str, str, tuple[int, ...]]],
        updates: Sequence[tuple[str, float, list[NDArray[Any] | GpuArray], list[str]]],
        reference: list[NDArray[Any] | GpuArray] | None,
        are_steps: bool,
        buffers: list[bool],
        out: list[NDArray[Any] | GpuArray],
        explain: bool,
        gpu: int | None,
    ) -> tuple[list[int], list[float], dict[int, str], list[bool], list[str]]: ...
