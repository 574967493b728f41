"""A real Dask cluster on 127.0.0.1."""

import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager

from seqassets_tests.sources.files.servers import free_port

# No GPU is needed to see which one each process is given.
TWO_GPUS = {"CUDA_VISIBLE_DEVICES": "test-a,test-b"}


@contextmanager
def dask_cluster(folder):
    """Gives the address of a scheduler with two workers."""
    from distributed import Client

    port = free_port()
    address, local = f"tcp://127.0.0.1:{port}", ["--host", "127.0.0.1", "--no-dashboard"]
    # Even with no dashboard, each process serves its health, by default on every interface.
    local += ["--dashboard-address", "127.0.0.1:0"]
    worker = ["worker", address, *local, "--nthreads", "1", "--no-nanny"]
    # A temporary folder of their own keeps them from the GPU locks of other tests.
    environment = os.environ | TWO_GPUS | {"TMPDIR": str(folder)}
    with ExitStack() as stack:
        for arguments in (["scheduler", "--port", str(port), *local], worker, worker):
            command = [sys.executable, "-m", "dask", *arguments]
            process = subprocess.Popen(command, cwd=folder, env=environment)
            stack.callback(process.wait)
            stack.callback(process.kill)
        with Client(address, timeout=120, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        yield address
