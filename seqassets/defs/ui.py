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

import psutil
import yaml

from seqassets.defs import location
from seqassets.defs.instance import LOCATION_NAME, dagster_home, open_instance
from seqassets.defs.location import Outline
from seqassets.defs.mirror import mirror
from seqassets.defs.partitions import job_name
from seqassets.engine.build import Build
from seqassets.engine.progress import Reporter, default_reporter
from seqassets.errors import SeqassetsError
from seqassets.graph.asset_graph import AssetGraph
from seqassets.store.durable import write_file

_HOST = "127.0.0.1"
_SECONDS_TO_STOP = 10
_OUTLINE = "outline.json"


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
    # The file is read before Dagster starts, so that an edit during those seconds is noticed.
    loaded, log = graph.path.read_bytes(), graph.store.private / "ui.log"
    with suppress(KeyboardInterrupt), _dagster(graph, port, log) as server:
        with reporter.working("Starting the web server"):
            while server.poll() is None and not _is_listening(port):
                time.sleep(0.2)
        if server.poll() is None:
            reporter.say(_welcome(graph, port))
        _follow_edits(graph, loaded, server, port, reporter)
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


def _follow_edits(
    graph: AssetGraph,
    loaded: bytes,
    server: "subprocess.Popen[bytes]",
    port: int,
    reporter: Reporter,
) -> None:
    """Until the server stops, have it load the project again whenever the file changes.

    A broken file is loaded too, so that its error takes the place of the old graph.
    """
    assert graph.path
    problem = None
    while server.poll() is None:
        time.sleep(2 if problem else 0.5)
        # An editor may be replacing the file just now. The next look will find it.
        with suppress(OSError):
            # After an error, load an unchanged file too: the fix may be in a stage's module.
            if (content := graph.path.read_bytes()) == loaded and not problem:
                continue
            if (found := _try_to_load(graph)) is None or found != problem:
                _reload(port)
                reporter.say(found or f"Loaded {graph.path.name} again.")
            loaded, problem = content, found


def _try_to_load(graph: AssetGraph) -> str | None:
    """Load the project again, and give the error if it is broken."""
    try:
        _save_outline(graph, graph.reload())
    except SeqassetsError as error:
        return str(error)
    return None


def _save_outline(served: AssetGraph, now: AssetGraph) -> Path:
    write_file(path := served.store.private / _OUTLINE, Outline.of(now).model_dump_json())
    return path


def _reload(port: int) -> None:
    location = f'repositoryLocationName: "{LOCATION_NAME}"'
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
def _dagster(graph: AssetGraph, port: int, log: Path) -> Iterator["subprocess.Popen[bytes]"]:
    workspace = graph.store.private / "workspace.yaml"
    module = {"module_name": location.__name__, "location_name": LOCATION_NAME}
    write_file(workspace, yaml.safe_dump({"load_from": [{"python_module": module}]}))
    command = ["dagster", "dev", "--host", _HOST, "--port", str(port), "-w", str(workspace)]
    environment = {
        **os.environ,
        "DAGSTER_HOME": str(dagster_home(graph.store)),
        "DAGSTER_DISABLE_TELEMETRY": "1",
        location.PROJECT_VARIABLE: str(graph.path),
        location.OUTLINE_VARIABLE: str(_save_outline(graph, graph)),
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
