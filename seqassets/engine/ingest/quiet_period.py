"""Waiting until nothing is writing to a source's files."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from seqassets.engine.ingest.ingest import Ingest
from seqassets.engine.progress import Reporter
from seqassets.errors import SeqassetsError
from seqassets.sources.files.source_file import SourceFile
from seqassets.wording import duration

_MAX_WAITS = 10


def seconds_until_quiet(ingest: Ingest, quiet_seconds: float) -> float:
    """How long is left to wait. A file that is dated in the future counts as just changed."""
    last_change = ingest.last_change()
    age = quiet_seconds if last_change is None else max(time.time() - last_change, 0)
    return max(quiet_seconds - age, 0)


def wait_until_quiet(
    list_files: Callable[[], Ingest], quiet_seconds: float, reporter: Reporter
) -> Ingest:
    """The source's files at a moment after which none changed for so long.

    Files that arrive meanwhile are left for the next time, so a steady stream holds nothing up.
    """
    for _ in range(_MAX_WAITS):
        ingest = list_files()
        if wait := seconds_until_quiet(ingest, quiet_seconds):
            reporter.say(f"Waiting {duration(wait)} to see that the source's files are complete.")
            time.sleep(wait)
        # Look for changes last, since a writer may finish while we search the processes.
        if not (busy := _open_for_writing(ingest.files) or ingest.changed_files()):
            return ingest
        time.sleep(0 if wait else quiet_seconds)
    raise SeqassetsError(f"{busy[0]} is still being written. The next tick looks again.")


def _open_for_writing(files: Sequence[SourceFile]) -> list[str]:
    """The files that a process on this machine has open for writing, such as a stalled download."""
    import psutil

    written: set[str] = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            written.update(f.path for f in process.open_files() if getattr(f, "mode", "r") != "r")
    return [file.name for file in files if not file.remote and str(file.path.resolve()) in written]
