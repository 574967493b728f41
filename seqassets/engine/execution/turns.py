"""Making builds take turns with what only one can use at a time: a GPU, or a model's server."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from seqassets.engine.progress import Reporter


@contextmanager
def taking_turns(lock_files: Sequence[Path], what: str, reporter: Reporter) -> Iterator[None]:
    """Wait for each lock, and hold them all. The system frees those of a build that is killed."""
    from filelock import FileLock, Timeout

    with ExitStack() as held:
        for lock in map(FileLock, lock_files):
            try:
                held.enter_context(lock.acquire(blocking=False))
            except Timeout:
                reporter.say(f"Waiting for another run to finish with {what}.")
                held.enter_context(lock.acquire())
        yield
