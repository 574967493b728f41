"""A throwaway PostgreSQL server on 127.0.0.1."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from seqassets_tests.lab import wait_until
from seqassets_tests.sources.files.servers import free_port


def programs():
    """The folder of the server's programs, which Debian keeps off the path."""
    folders = [os.environ["PATH"], *map(str, Path("/usr/lib/postgresql").glob("*/bin"))]
    initdb = shutil.which("initdb", path=os.pathsep.join(folders))
    assert initdb, "The integration tests need PostgreSQL. On Debian: apt-get install postgresql"
    return Path(initdb).resolve().parent


@contextmanager
def postgres_server():
    """Gives the URL of an empty database."""
    folder, port = programs(), str(free_port())
    # PostgreSQL refuses to run as root, and no other user may enter pytest's folders.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(dir="/tmp") as data:
        if user:
            shutil.chown(data, user)
        create = [folder / "initdb", "-D", data, "-U", "dagster", "--auth=trust", "--no-sync"]
        subprocess.run([*create, "--encoding=UTF8", "--no-locale"], user=user, cwd=data, check=True)
        serve = [folder / "postgres", "-D", data, "-h", "127.0.0.1", "-p", port, "-k", "", "-F"]
        with subprocess.Popen(serve, user=user, cwd=data) as server:

            def is_ready():
                assert server.poll() is None, "PostgreSQL ended"
                ask = [folder / "pg_isready", "-q", "-h", "127.0.0.1", "-p", port, "-U", "dagster"]
                return subprocess.run([*ask, "-d", "postgres"]).returncode == 0

            try:
                wait_until(is_ready)
                yield f"postgresql+psycopg2://dagster@127.0.0.1:{port}/postgres"
            finally:
                server.send_signal(signal.SIGINT)
