"""The hardware of simulated clients."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

from fedagg import _arguments, _scalars

DeviceFields = tuple[dict[str, _scalars.Value], float, float, float, float, float]


@dataclass(frozen=True, kw_only=True)
class Device:
    """The machine of one simulated client. Times are in virtual seconds."""

    __module__ = "fedagg"

    seconds: float = 1.0
    """How long a fit takes, from the task to the end of the upload."""
    evaluate_seconds: float = 0.0
    """How long an evaluation takes."""
    jitter: float = 0.0
    """Each task's time is multiplied by a uniform number from 1 - jitter to 1 + jitter."""
    drop_out: float = 0.0
    """The probability that the client disconnects during a fit."""
    away_seconds: float = 60.0
    """How long it then takes to join again."""
    properties: Mapping[str, Any] = field(default_factory=dict)
    """The hardware that it reports, such as `{"cpu_cores": 4}`."""

    def __post_init__(self) -> None:
        limits = dict.fromkeys(("seconds", "evaluate_seconds", "away_seconds"), _arguments.YEAR)
        for name, limit in (limits | {"jitter": 1, "drop_out": 1}).items():
            value = getattr(self, name)
            if not isinstance(value, Real) or not 0 <= float(value) <= limit:
                raise ValueError(f"{name} must be a number from 0 to {limit:.0f}, not {value!r}")


Fleet = Sequence[Device | Mapping[str, Any]] | Callable[[int], Device | Mapping[str, Any]]


def _fields(device: object) -> DeviceFields:
    if isinstance(device, Mapping):
        device = Device(**device)
    if not isinstance(device, Device):
        raise ValueError(f"expected a fedagg.Device, not a {type(device).__name__}")
    return (
        _scalars.properties(device.properties),
        float(device.seconds),
        float(device.evaluate_seconds),
        float(device.jitter),
        float(device.drop_out),
        float(device.away_seconds),
    )


def list_devices(fleet: Fleet, clients: int) -> list[DeviceFields]:
    """Returns each client's device, in the form that the extension takes."""
    devices = list(map(fleet, range(clients)) if callable(fleet) else fleet)
    if len(devices) != clients:
        raise ValueError(f"fleet has {len(devices)} devices for {clients} clients")
    try:
        return list(map(_fields, devices))
    except (TypeError, ValueError) as error:
        raise ValueError(f"fleet: {error}") from None


def checksum(devices: list[DeviceFields]) -> str:
    return f"(checksum {hashlib.blake2b(repr(devices).encode(), digest_size=8).hexdigest()})"
