"""The stage `federation`: a server and ten clients must make the same model on GPU and CPU."""

import json
import os
import random
import struct
import tempfile
from array import array
from pathlib import Path

from bundle import FEDAGG, FailedError, Stage, environment

SIDE = 28
CLASSES = 10


def write_images(folder: Path) -> None:
    """Writes a substitute for Fashion-MNIST, which is too large for the bundle.

    Each image is noise with one bright band. The position of the band gives the class.
    """
    noise = random.Random(1)
    for split, count in (("train", 3000), ("t10k", 500)):
        labels = bytes(noise.randrange(CLASSES) for _ in range(count))
        images = bytearray(struct.pack(">4I", 0x803, count, SIDE, SIDE))
        for label in labels:
            image = bytearray(noise.randbytes(SIDE * SIDE).translate(bytes(range(64)) * 4))
            image[label * 2 * SIDE : (label + 1) * 2 * SIDE] = b"\xff" * 2 * SIDE
            images += image
        (folder / f"{split}-images-idx3-ubyte").write_bytes(images)
        (folder / f"{split}-labels-idx1-ubyte").write_bytes(
            struct.pack(">2I", 0x801, count) + labels
        )


def weights(run: Path) -> "array[float]":
    saved = (run / "model.safetensors").read_bytes()
    return array("f", saved[8 + int.from_bytes(saved[:8], "little") :])


def restrict_devices(devices: str) -> tuple[str, str]:
    """Returns a CUDA_VISIBLE_DEVICES that shows only these devices, and their new numbers.

    Every client probes every GPU that it sees, which is slow on a host with many GPUs.
    """
    wanted = devices.split(",")
    cards = list(dict.fromkeys(wanted))
    renumbered = ",".join(str(cards.index(device)) for device in wanted)
    if visible := os.environ.get("CUDA_VISIBLE_DEVICES"):
        cards = [visible.split(",")[int(card)] for card in cards]
    return ",".join(cards), renumbered


def federation(stage: Stage) -> str:
    methods = {
        "fedavg": ["--optimizer=fedavgm"],
        "multi-krum": ["--attackers=2"],
    }
    cards, devices = restrict_devices(stage.devices)
    backends: list[tuple[str, str, list[str]]] = [
        ("cpu", "", []),
        ("cuda", cards, [f"--devices={devices}"]),
    ]
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        write_images(folder)
        for rule, flags in methods.items():
            for backend, visible, more in backends:
                out = folder / rule / backend
                command = [FEDAGG, "demo", "--rounds=2", f"--data={folder}", f"--out={out}"]
                command += [f"--rule={rule}", *flags, f"--backend={backend}", *more]
                env = environment() | {"CUDA_VISIBLE_DEVICES": visible}
                stage.run(f"{rule}-on-{backend}.log", command, env)
                last = json.loads((out / "rounds.jsonl").read_text().splitlines()[-1])
                if last["backend"] != backend or "attacker" in str(last["kept"]):
                    raise FailedError(f"{rule} ran on {last['backend']}, and kept {last['kept']}")
            pairs = zip(weights(folder / rule / "cpu"), weights(out), strict=True)
            if (gap := max(abs(on_cpu - on_gpu) for on_cpu, on_gpu in pairs)) > 1e-4:
                raise FailedError(f"under {rule} the two models differ by {gap:.2g}")
    return f"{' and '.join(methods)} make the CPU's model"
