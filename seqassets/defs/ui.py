"""`seqassets ui`: Dagster's web server and daemon for one project."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import yaml

from seqassets.defs import error_location, location
from seqassets.defs.instance import LOCATION_NAME, dagster_home, open_instance
from seqassets.defs.mirror import mirror
from seqassets.defs.partitions import job_name
from seqassets.engine.build import Build
from seqassets.engine.progress import Reporter, default_reporter
from seqassets.errors import SeqassetsError
from seqassets.graph.asset_graph import AssetGraph
from seqassets.store.durable import write_file

_HOST = "127.0.0.1"
_SECONDS_TO_STOP = 10


def serve(graph: AssetGraph, port: int) -> None:
    """Run until interrupted, and leave no process behind."""
    if _is_listening(port):
        raise SeqassetsError(f"Port {port} is in use. Choose another with --port.")
    reporter = default_reporter()
    graph.store.create()
    _read_sources(graph, reporter)
    with reporter.working("Showing the store in Dagster"), open_instance(graph.store) as instance:
        mirror(instance, graph)
    assert graph.path, "the command serves a project file"
    log = graph.store.private / "ui.log"
    # The project file may hold keys, so its copy lies in a private folder and not in the store.
    with TemporaryDirectory(prefix="seqassets-ui-") as folder, suppress(KeyboardInterrupt):
        # The file is read before Dagster starts, so that an edit during those seconds is noticed.
        edits = _Edits(graph.path, Path(folder))
        with _dagster(graph, port, log, edits.environment) as server:
            with reporter.working("Starting the web server"):
                while server.poll() is None and not _is_listening(port):
                    time.sleep(0.2)
            if server.poll() is None:
                reporter.say(_welcome(graph, port))
            while server.poll() is None:
                time.sleep(2 if edits.error else 0.5)
                # An editor may be replacing the file just now. The next look will find it.
                with suppress(OSError):
                    edits.follow(port, reporter)
            raise SeqassetsError(f"Dagster stopped with status {server.returncode}. See {log}.")


def _read_sources(graph: AssetGraph, reporter: Reporter) -> None:
    """The number of partitions is known only once a source has been read."""
    with Build(graph, reporter) as build:
        for source in graph.sources(graph.nodes):
            try:
                # Leave a scheduled source to its run, which waits for complete files.
                if not (graph.pipeline_of(source.asset).schedule or source.source.deps):
                    build.step(source.asset)
            except SeqassetsError as error:
                reporter.warn(str(error))


class _Edits:
    """Has the server load the project again whenever its file changes, also when that breaks it."""

    def __init__(self, project_file: Path, folder: Path) -> None:
        self._file, self._content = project_file, project_file.read_bytes()
        self._last_valid, self._error_file = folder / "last_valid.yaml", folder / "error.txt"
        # Errors name the file that was read, so this copy has the name of the real one.
        self._latest = folder / "latest" / project_file.name
        self._latest.parent.mkdir()
        self._last_valid.write_bytes(self._content)
        self._error_file.touch()
        self.error = ""
        self.environment = {
            location.PROJECT_VARIABLE: str(project_file),
            location.LAST_VALID_VARIABLE: str(self._last_valid),
            error_location.ERROR_VARIABLE: str(self._error_file),
        }

    def follow(self, port: int, reporter: Reporter) -> None:
        # After an error, load an unchanged file too: the fix may be in a stage's module.
        if (content := self._file.read_bytes()) == self._content and not self.error:
            return
        self._latest.write_bytes(content)
        if not (error := self._error_of(self._latest)):
            self._latest.replace(self._last_valid)
        # A broken stage breaks the last valid file too. The server then keeps what it has loaded.
        if not error or (error != self.error and not self._error_of(self._last_valid)):
            _reload(port, LOCATION_NAME)
        if error != self.error:
            write_file(self._error_file, error)
            _reload(port, error_location.NAME)
        if not error or error != self.error:
            reporter.say(error or f"Loaded {self._file.name} again.")
        self._content, self.error = content, error

    def _error_of(self, copy: Path) -> str:
        try:
            location.load_copy(copy, self._file)
        except SeqassetsError as error:
            return str(error)
        return ""


def _reload(port: int, name: str) -> None:
    location = f'repositoryLocationName: "{name}"'
    query = f"mutation {{ reloadRepositoryLocation({location}) {{ __typename }} }}"
    # Avoid urllib, which would send this through the user's proxy.
    with closing(HTTPConnection(_HOST, port)) as connection:
        headers = {"Content-Type": "application/json"}
        connection.request("POST", "/graphql", json.dumps({"query": query}), headers)
        connection.getresponse().read()


def _welcome(graph: AssetGraph, port: int) -> str:
    home = f"http://{_HOST}:{port}"
    jobs = [
        f"  {home}/locations/{LOCATION_NAME}/jobs/{job_name(p)}" for p in graph.pipelines.values()
    ]
    return "\n".join([f"The UI is at {home}. Build from a job's page:", *jobs, "Ctrl-C stops it."])


@contextmanager
def _dagster(
    graph: AssetGraph, port: int, log: Path, variables: dict[str, str]
) -> Iterator["subprocess.Popen[bytes]"]:
    workspace = graph.store.private / "workspace.yaml"
    modules = {LOCATION_NAME: location, error_location.NAME: error_location}
    locations = [
        {"python_module": {"module_name": module.__name__, "location_name": name}}
        for name, module in modules.items()
    ]
    write_file(workspace, yaml.safe_dump({"load_from": locations}))
    command = ["dagster", "dev", "--host", _HOST, "--port", str(port), "-w", str(workspace)]
    environment = {
        **os.environ,
        "DAGSTER_HOME": str(dagster_home(graph.store)),
        "DAGSTER_DISABLE_TELEMETRY": "1",
        **variables,
    }
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    with log.open("wb") as output:
        server = subprocess.Popen(
            [sys.executable, "-m", *command],
            cwd=graph.store.private,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        yield server
    finally:
        _stop(server)


def _stop(server: "subprocess.Popen[bytes]") -> None:
    """Interrupt the server, so that its runs are marked as cancelled, then kill what is left."""
    family: list[psutil.Process] = []
    with suppress(psutil.NoSuchProcess, KeyboardInterrupt):
        head = psutil.Process(server.pid)
        family = [head, *head.children(recursive=True)]
        head.send_signal(signal.SIGINT)
        psutil.wait_procs(family, _SECONDS_TO_STOP)
    for process in family:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    with suppress(ProcessLookupError):
        os.killpg(server.pid, signal.SIGKILL)
    server.wait()


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((_HOST, port)) == 0
