"""A real Dask cluster on 127.0.0.1."""

import os
import shlex
import subprocess
import sys
from contextlib import ExitStack, contextmanager

from seqassets_tests.sources.files.servers import free_port

# No GPU is needed to see which one each process is given.
TWO_GPUS = {"CUDA_VISIBLE_DEVICES": "test-a,test-b"}
# Even with no dashboard, each process serves its health, by default on every interface.
_LOCAL = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def hiding(folder):
    """What to put before a command, to run it in a mount namespace where `folder` is empty."""
    script = f'mount -t tmpfs -o ro none {shlex.quote(str(folder))} && exec "$@"'
    return ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]


@contextmanager
def _dask(arguments, folder, prefix, variables):
    # A temporary folder of their own keeps them from the GPU locks of other tests.
    environment = os.environ | TWO_GPUS | {"TMPDIR": str(folder)} | variables
    environment = {name: value for name, value in environment.items() if value is not None}
    command = [*prefix, sys.executable, "-m", "dask", *arguments, *_LOCAL]
    with subprocess.Popen(command, cwd=folder, env=environment) as process:
        try:
            yield process
        finally:
            process.kill()


def dask_worker(address, folder, prefix=(), **variables):
    return _dask(["worker", address, "--nthreads", "1", "--no-nanny"], folder, prefix, variables)


@contextmanager
def dask_cluster(folder, workers=2, prefix=(), **variables):
    """Gives the address of a scheduler with workers. `prefix` goes before each one's command.

    The workers get `variables` in their environment, where None takes one away.
    """
    from distributed import Client

    address = f"tcp://127.0.0.1:{(port := free_port())}"
    with ExitStack() as stack:
        stack.enter_context(_dask(["scheduler", "--port", str(port)], folder, prefix, {}))
        for _ in range(workers):
            stack.enter_context(dask_worker(address, folder, prefix, **variables))
        with Client(address, timeout=120, set_as_default=False) as client:
            if workers:
                client.wait_for_workers(workers, timeout=120)
        yield address
