"""Choose the device, and the precision that is worth using on it."""

import os
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray

from seqassets.encoder.base import Precision
from seqassets.errors import SeqassetsError, UsageError

# Without one of these a processor emulates the type, which is slower than float32.
_CPU_FEATURES = {"bfloat16": ("avx512_bf16", "amx_bf16", "bf16"), "float16": ("amx_fp16",)}
_DEVICE_FILES = Path("/dev")


def choose_device(name: str | None) -> tuple[torch.device, list[str]]:
    """The named device, or else the best there is, with a warning if a GPU is passed over."""
    if name == "cpu" or (name is None and not _has_gpu()):
        return torch.device("cpu"), []
    match = re.fullmatch(r"cuda(?::([0-9]+))?", name or "cuda")
    if not match:
        raise UsageError(
            f'Cannot embed on the device "{name}". Set device: to cpu, cuda or cuda:N.'
        )
    device = torch.device("cuda", int(match[1] or 0))
    if not (fault := _cuda_fault(device)):
        return device, []
    if name:
        raise SeqassetsError(
            f'The device "{name}" is not available: {fault} Or set device: cpu, or leave device: '
            "out to use the best there is."
        )
    return torch.device("cpu"), [
        f"This machine has a GPU, but the model runs on the CPU, which is far slower: {fault} "
        "To accept that, set device: cpu."
    ]


def _has_gpu() -> bool:
    """Whether there is a GPU that the user has not hidden, even if torch cannot use it."""
    if os.environ.get("CUDA_VISIBLE_DEVICES", "0")[:1] in ("", "-"):
        return False
    return torch.cuda.device_count() > 0 or any(_DEVICE_FILES.glob("nvidia[0-9]*"))


def _cuda_fault(device: torch.device) -> str | None:
    """Why this GPU cannot be used, and the remedy. Only running a kernel shows that it can."""
    version = f"torch {torch.__version__}"
    if not torch.backends.cuda.is_built():
        return f"{version} was built without CUDA. Install a build that has it."
    # The count comes from NVML, and so includes cards whose driver is too old for this torch.
    if (count := torch.cuda.device_count()) <= device.index:
        return f"{version} finds {count} CUDA device(s) here. Check what nvidia-smi shows."
    try:
        with warnings.catch_warnings(action="ignore"):
            square = torch.ones(8, 8, device=device)
            (square @ square).sum().item()
    except Exception as error:  # The driver, the runtime and cuBLAS each raise their own.
        cause = str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
        return (
            f"{version} cannot run on {device} ({cause}). Update the driver, free the card, or "
            "install a torch that was built for it."
        )
    return None


def device_name(device: torch.device) -> str:
    """With the card's model, and no number: each worker knows its own card as cuda:0."""
    return f"cuda ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else "cpu"


def has_flash_attention(device: torch.device) -> bool:
    """Cards before Ampere, such as the T4 and the V100, have no such kernel."""
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)


def choose_precision(floor: Precision, device: torch.device) -> Precision:
    """`floor` where the device computes it natively, and float32 elsewhere."""
    return floor if floor != "float32" and is_native(floor, device) else "float32"


def is_native(precision: Precision, device: torch.device) -> bool:
    """Whether the device has instructions for this 16-bit type."""
    if device.type == "cuda":
        first_generation = (8, 0) if precision == "bfloat16" else (7, 0)
        return torch.cuda.get_device_capability(device) >= first_generation
    features = torch.cpu.get_capabilities()
    return any(features.get(feature) for feature in _CPU_FEATURES[precision])


def token_budget(device: torch.device) -> int:
    """Tokens a batch: few enough to stay in a processor's cache, or enough to fill a GPU."""
    return 32_768 if device.type == "cuda" else 2_048


def release_memory(device: torch.device) -> None:
    """torch keeps a card's freed memory for itself, where no other process can use it."""
    if device.type == "cuda":
        torch.cuda.empty_cache()


def to_device(array: NDArray[Any], device: torch.device) -> torch.Tensor:
    """From pinned memory, a copy to a GPU does not wait for the work that is queued there."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


def start_fetching(tensor: torch.Tensor) -> Callable[[], torch.Tensor]:
    """Queue a copy to the host's memory. The result waits for that copy, and gives it."""
    if tensor.device.type != "cuda":
        return lambda: tensor
    host = torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True)
    host.copy_(tensor, non_blocking=True)
    copied = torch.cuda.current_stream(tensor.device).record_event()

    def wait() -> torch.Tensor:
        copied.synchronize()
        return host

    return wait
