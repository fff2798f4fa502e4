"""Find the device, and say so when a card is there that torch cannot use."""

import logging
import os
import shutil
import subprocess

import torch

from bridgelib.core.errors import BridgeError, first_line
from bridgelib.core.processor import processor

logger = logging.getLogger(__name__)
_REMEDY = "Install a build of torch for this card and driver (https://pytorch.org/get-started/locally/)"
_ON_THE_CPU = "set runtime.device=cpu (--device cpu)"


def find_device(wanted: str) -> str:
    """`wanted` is a device's name, or auto for the best that is present."""
    if wanted == "cpu":
        return wanted
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    device = next(name for name in present if present[name]) if wanted == "auto" else wanted
    unused = None if present["cuda"] or device == "mps" else _unused_card()
    if not present[device]:
        remedy = f"{unused} {_REMEDY}, or {_ON_THE_CPU}." if unused else "Set it to auto."
        raise BridgeError(f"runtime.device is {device}, which torch does not find here. {remedy}")
    if unused:
        logger.warning("%s This runs on the CPU. %s, or %s to stay there.", unused, _REMEDY, _ON_THE_CPU)
    if device == "cuda":
        _require_kernels()
    return device


def has_bf16(device: str) -> bool:
    """In hardware: emulated bf16 is slower than fp32."""
    if device == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if device == "cpu" and torch.backends.mkldnn.is_available():
        features = torch.cpu.get_capabilities()
        return any(features.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))
    return False


def has_int8(device: str) -> bool:
    return device == "cpu" and torch.backends.mkldnn.is_available() and bool(torch.cpu.get_capabilities().get("avx2"))


def has_vnni() -> bool:
    return any(map(torch.cpu.get_capabilities().get, ("avx512_vnni", "avx_vnni")))


def fastest_precision(device: str) -> str:
    """It follows from the hardware's features. A timing could choose differently from run to run."""
    # Zen 3 multiplies bytes at twice the rate of fp32 without VNNI, and Zen 1 no faster. VAES came with the former.
    if has_int8(device) and (has_vnni() or "vaes" in processor("flags").split()):
        return "int8"
    return "bf16" if has_bf16(device) else "fp32"


def _require_kernels() -> None:
    """torch finds a card that is older than its build, and fails only when it runs something there."""
    try:
        torch.ones(1, device="cuda").add(1).item()
    except RuntimeError as error:
        raise BridgeError(
            f"torch {torch.__version__} cannot run on this GPU: {first_line(error)} {_REMEDY}, or {_ON_THE_CPU}."
        ) from error


def _unused_card() -> str | None:
    """Why torch does not see the NVIDIA card that the driver sees, if there is one and it is not hidden on purpose."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not shutil.which("nvidia-smi"):
        return None
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False)
    if answer.returncode or not answer.stdout.strip():
        return None
    name, _, driver = answer.stdout.splitlines()[0].rpartition(", ")
    build = f"for CUDA {torch.version.cuda}" if torch.version.cuda else "without CUDA"
    return f"torch {torch.__version__}, built {build}, cannot use this machine's {name} with driver {driver}."
