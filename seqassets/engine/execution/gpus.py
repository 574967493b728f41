"""Keeping builds from sharing a GPU, and giving each worker its own. Nothing here loads CUDA."""

import os
import re
import socket
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cache
from itertools import count, takewhile
from pathlib import Path

from seqassets.engine.execution.turns import taking_turns
from seqassets.engine.progress import Reporter
from seqassets.store.layout import Store

_VISIBLE = "CUDA_VISIBLE_DEVICES"


def visible_gpus() -> list[str]:
    """The GPUs that this process may use, as `CUDA_VISIBLE_DEVICES` names them."""
    if _VISIBLE not in os.environ:
        return list(dict.fromkeys(_installed_devices().values()))
    names = [name.strip() for name in os.environ[_VISIBLE].split(",")]
    # CUDA reads no further than an entry such as -1.
    return list(takewhile(lambda name: not name.startswith("-"), filter(None, names)))


def reserved_gpus(
    gpus: Sequence[str], store: Store, reporter: Reporter
) -> AbstractContextManager[None]:
    """Wait until no other build is using any of these GPUs, and keep all others from them.

    With no `gpus` in sight, as when they are a cluster's, the builds of one store take turns.
    """
    devices = _installed_devices() if gpus else {}
    # Every build takes its locks in the same order, so no two can wait for each other.
    files = sorted({_lock_file(_uuid(gpu, devices), "build") for gpu in gpus})
    return taking_turns(files or [store.private / "gpu.lock"], "the GPU", reporter)


@cache
def claim_gpu() -> object:
    """Hide all but the GPU that the fewest of this machine's workers have. Call before CUDA starts.

    The cache holds the lock that marks it as taken, until the process ends. A worker that sees only
    one GPU takes its lock too, so that workers with a choice go elsewhere.
    """
    from filelock import FileLock, Timeout

    if not (gpus := visible_gpus()):
        return None
    devices = _installed_devices()
    for turn in count():
        gpu = gpus[turn % len(gpus)]
        lock = FileLock(_lock_file(_uuid(gpu, devices), str(turn // len(gpus))), thread_local=False)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            continue
        # Keep the name as given. CUDA may number GPUs of different models unlike `nvidia-smi`,
        # so the UUID that we looked up could be that of another job's GPU.
        os.environ[_VISIBLE] = gpu
        break
    return lock


def _lock_file(uuid: str, holder: str) -> Path:
    """A cluster's machines may share their temporary folder, so the name includes the host."""
    name = f"seqassets-{os.getuid()}-{socket.gethostname()}-gpu-{uuid}-{holder}.lock"
    return Path(tempfile.gettempdir(), name.replace("/", "-"))


def _uuid(gpu: str, devices: dict[str, str]) -> str:
    """The one name of a device that every job agrees on, since each may have its own GPU 0."""
    if gpu.isdigit():
        return devices.get(gpu, gpu)
    # CUDA accepts the first characters of a UUID.
    return next((uuid for name, uuid in devices.items() if name.startswith(gpu)), gpu)


def _installed_devices() -> dict[str, str]:
    """For each index and UUID, the UUID of the device that CUDA gives for it.

    Each MIG instance is a device, and the GPU that holds them stands for its first.
    """
    try:
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return {}
    devices = {}
    for index, lines in re.findall(r"^GPU (\d+):(.*(?:\n +MIG .*)*)", listing.stdout, re.MULTILINE):
        whole, *instances = re.findall(r"\(UUID: ([^)]+)\)", lines)
        devices[index] = devices[whole] = instances[0] if instances else whole
        devices |= {instance: instance for instance in instances}
    return devices
