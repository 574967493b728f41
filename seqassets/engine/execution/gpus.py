"""Giving each worker process a GPU of its own. Nothing here loads CUDA."""

import os
import subprocess
import tempfile
from functools import cache
from itertools import count
from pathlib import Path

_VISIBLE = "CUDA_VISIBLE_DEVICES"


def visible_gpus() -> list[str]:
    """The GPUs that this process may use, as `CUDA_VISIBLE_DEVICES` names them."""
    if _VISIBLE in os.environ:
        names = [name.strip() for name in os.environ[_VISIBLE].split(",")]
        return [name for name in names if name and not name.startswith("-")]
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    try:
        return subprocess.run(query, capture_output=True, text=True, check=True).stdout.split()
    except (OSError, subprocess.CalledProcessError):
        return []


@cache
def claim_gpu() -> object:
    """Hide all but the GPU that the fewest of this machine's workers have. Call before CUDA starts.

    The cache holds the lock that marks it as taken, until the process ends.
    """
    from filelock import FileLock, Timeout

    if len(gpus := visible_gpus()) < 2:
        return None
    for turn in count():
        gpu = gpus[turn % len(gpus)]
        name = f"seqassets-{os.getuid()}-gpu-{gpu.replace('/', '-')}-{turn // len(gpus)}.lock"
        lock = FileLock(Path(tempfile.gettempdir(), name), thread_local=False)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            continue
        os.environ[_VISIBLE] = gpu
        break
    return lock
