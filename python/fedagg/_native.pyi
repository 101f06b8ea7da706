from collections.abc import Callable, Hashable, Sequence
from typing import Any

from fedagg._privacy import NativeArguments
from fedagg._rule import NativeUpdates

VERSION: str
CLIENT_ONLY: bool
ORDER_ADVICE: str

def hardware_properties() -> dict[str, bool | int | float | str]: ...

class GpuError(RuntimeError): ...

# A client-only build has none of the names below.

def may_stand_for(sent_dtype: str, own_dtype: str, /) -> bool: ...

class ArrayReader:
    @staticmethod
    def for_numpy() -> ArrayReader: ...
    @staticmethod
    def for_torch(
        exchange_api: object, to_capsule: Callable[[Any], object], is_negated: Callable[[Any], bool]
    ) -> ArrayReader: ...
    @staticmethod
    def for_cupy(to_capsule: Callable[[Any], object]) -> ArrayReader: ...

class ModelView:
    def __init__(
        self,
        arrays: object,
        keys: list[Hashable],
        gpu: int | None,
        reader_for: Callable[[type], ArrayReader | None],
        convert: Callable[[Any, Any], tuple[object, str, tuple[int, ...]]],
        /,
    ) -> None: ...
    def types(self) -> list[tuple[str, tuple[int, ...]]]: ...
    def fits(self, model: ModelView, /) -> bool: ...
    def other_dtypes(self, model: ModelView, /) -> list[int]: ...

class Aggregator:
    def __init__(
        self,
        rule: str,
        is_own_rule: bool,
        byzantine: int | None,
        options: dict[str, bool | int | float | str],
        pre: Sequence[str],
        optimizer: str,
        optimizer_options: dict[str, bool | int | float | str],
        buffers: Sequence[str] | None,
        single_round: bool,
        privacy: NativeArguments | None,
        backend: str,
        modules: str,
    ) -> None: ...
    @property
    def description(self) -> str: ...
    @property
    def warnings(self) -> list[str]: ...
    @property
    def least_updates(self) -> int: ...
    @property
    def privacy(self) -> tuple[float, float, float, float] | None: ...
    def run(
        self,
        tensor_names: Sequence[str],
        updates: Sequence[ModelView],
        names: Sequence[str],
        weights: Sequence[float],
        reference: ModelView | None,
        are_steps: bool,
        out: ModelView,
        explain: bool,
        gpu: int | None,
        own_rule: Callable[[NativeUpdates], None] | None,
    ) -> tuple[list[int], list[float], dict[int, str], list[str]]: ...
    def save(self) -> tuple[object, ...]: ...
    def restore(self, *saved: object) -> None: ...
