"""Which processors to compute on, and in which precision."""

import ctypes
import logging
import platform
import re
import sys
from functools import cache
from pathlib import Path

lazy import torch

from geocount.errors import InputError, reason

logger = logging.getLogger(__name__)


def check_device(name: str) -> None:
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", name):
        raise InputError(f"--device cannot be '{name}'; use auto, cpu, mps, cuda or cuda:N.")


def surely_cpu(name: str) -> bool:
    """Whether `name` means the CPU, as far as can be told without the seconds that importing torch takes."""
    if name != "auto" or (sys.platform, platform.machine()) == ("darwin", "arm64"):
        return name == "cpu"
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return not Path("/dev/kfd").exists()  # torch's ROCm builds call an AMD card "cuda"
    return False


def find_devices(name: str) -> list[torch.device]:
    """The devices that `name` means: "cuda" is every visible card, and "auto" the best kind present."""

    check_device(name)
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    cards = [f"cuda:{index}" for index in range(count)]
    if name.startswith(("auto", "cuda")):  # trying a card takes a second, and some of its memory
        cards = [card for card in cards if name in ("auto", "cuda", card) and _can_compute(card)]
    present = [*cards, *["mps"] * torch.backends.mps.is_available(), "cpu"]
    kind = present[0].partition(":")[0] if name == "auto" else name
    chosen = [torch.device(device) for device in present if kind in (device, device.partition(":")[0])]
    if not chosen:
        raise InputError(f"--device {name} is not available to torch here; use one of {', '.join(present)}.")
    return chosen


@cache
def _can_compute(card: str) -> bool:
    """torch lists a card even where its build has no code for it, as for older ones."""
    try:
        torch.ones(1, device=card).mul(2).item()
    except RuntimeError as error:
        logger.warning("This build of torch cannot use the GPU %s (%s), so it is left out.", card, reason(error))
        return False
    return True


def fast_dtype(device: torch.device) -> torch.dtype:
    """Half precision where the hardware has it. Emulated bf16 is slower than fp32."""

    if device.type == "cuda":
        return torch.float16
    native_bf16 = torch.cpu.get_capabilities().get("avx512_bf16") and torch.backends.mkldnn.is_available()
    return torch.bfloat16 if device.type == "cpu" and native_bf16 else torch.float32
