"""Starting Dagster's servers."""

import shutil
import signal
import socket
import subprocess
import sys
from functools import partial

import pytest

from seqassets_tests.defs.servers import partition_keys, stopped_afterwards
from seqassets_tests.lab import numbered, wait_until
from seqassets_tests.manual import CLONE
from seqassets_tests.sources.files.servers import free_port


def test_a_busy_port_is_named(lab):
    lab.write("a.csv", numbered(1))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        error = lab.define("a.csv").run("ui", "--port", port, status=1).stderr
    assert f"Port {port} is in use" in error


@pytest.mark.slow
def test_dagster_dev_in_a_clone_shows_the_demo(tmp_path):
    for name in ("workspace.yaml", "dagster.yaml"):
        shutil.copy(CLONE / name, tmp_path)
    port = free_port()
    command = [sys.executable, "-m", "dagster", "dev", "--host", "127.0.0.1", "--port", str(port)]
    # A shell's background job ignores Ctrl-C, and the server would inherit that.
    interruptible = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    server = subprocess.Popen(command, cwd=tmp_path, preexec_fn=interruptible)
    with stopped_afterwards(server):
        wait_until(lambda: partition_keys(port).get("molecules/embeddings"))
