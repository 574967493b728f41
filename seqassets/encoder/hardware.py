"""Choose the device, and the precision that is worth using on it."""

import re
from collections.abc import Callable
from typing import Literal

import torch

from seqassets.errors import SeqassetsError, UsageError

Precision = Literal["float32", "bfloat16", "float16"]

# Without one of these a processor emulates the type, which is slower than float32.
_CPU_FEATURES = {"bfloat16": ("avx512_bf16", "amx_bf16", "bf16"), "float16": ("amx_fp16",)}


def choose_device(name: str | None) -> torch.device:
    """The named device, or else the best there is."""
    if name is None:
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cpu":
        return torch.device("cpu")
    match = re.fullmatch(r"cuda(?::([0-9]+))?", name)
    if not match:
        raise UsageError(
            f'Cannot embed on the device "{name}". Set device: to cpu, cuda or cuda:N.'
        )
    index, count = int(match[1] or 0), torch.cuda.device_count()
    if index >= count:
        raise SeqassetsError(
            f'The device "{name}" is not available: torch {torch.__version__} finds {count} CUDA '
            "device(s) here. Set device: cpu, or leave device: out to use the best there is."
        )
    return torch.device("cuda", index)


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


def to_device(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """From pinned memory, a copy to a GPU does not wait for the work that is queued there."""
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
