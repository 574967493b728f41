"""Reading files on threads of the build's own process, where Arrow does nearly all of the work.

Threads need no time to start, and hand their rows over without a copy. They share Python's lock,
so they suit only tidy files and a few cores.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from seqassets.engine.ingest.read_task import ReadTask
from seqassets.errors import SeqassetsError
from seqassets.sources.files.source_file import format_by_name
from seqassets.sources.reading import read_file

T = TypeVar("T")

_MOST_CORES = 4
_TIDY_FORMATS = ("csv", "json", "jsonl", "parquet")
# In a smaller file, much of the time goes on the Python that opens it and stores its shard.
_LEAST_MEAN_BYTES = 8_000_000
_SAMPLE_BYTES = 2 << 20
_MOST_SHARE_BY_PYTHON = 0.25
_BYTES_OF_A_SKIPPED_RECORD = 100


class Threads:
    """Runs calls on a thread for each core. More would only push each other out of the cache."""

    def __init__(self, cores: int) -> None:
        self.count = cores
        self._pool = ThreadPoolExecutor(cores)

    def start(self, work: Callable[..., T], *arguments: Any) -> Callable[[], T]:
        return self._pool.submit(work, *arguments).result

    def close(self) -> None:
        """Drop the calls that have not begun, and wait for the others."""
        self._pool.shutdown(cancel_futures=True)


def suits_threads(tasks: Sequence[ReadTask], cores: int) -> bool:
    """Whether threads would read these files as fast as processes that had already started."""
    files = [file for task in tasks for file in task.files]
    return (
        1 < cores <= _MOST_CORES
        and sum(task.size for task in tasks) >= _LEAST_MEAN_BYTES * len(files)
        and all(not file.remote and format_by_name(file) in _TIDY_FORMATS for file in files)
        and _starts_tidy(max(tasks, key=lambda task: task.size))
    )


def _starts_tidy(task: ReadTask) -> bool:
    """Whether Arrow parses most of the first few megabytes. An error is left to the real pass."""
    size = by_python = 0
    with suppress(SeqassetsError):
        for chunk in read_file(task.files[0], schema=task.schema, **task.options):
            own = chunk.rows.nbytes + _BYTES_OF_A_SKIPPED_RECORD * len(chunk.skipped)
            size += own
            by_python += 0 if chunk.is_tidy else own
            if size >= _SAMPLE_BYTES or chunk.position >= 4 * _SAMPLE_BYTES:
                break
    return by_python < _MOST_SHARE_BY_PYTHON * size
