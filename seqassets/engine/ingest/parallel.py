"""Spreading the reading of a source over workers: by files, and by ranges of a large file.

A worker may not see the files, or may lack their credentials. So whatever fails there is read
again in this process, which also gives the error that one core would. A worker also gives up on
many malformed records, since only this process can tell whether the source has too many. A source
whose credentials are written in the project file is never given to another machine.
"""

import pickle
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from seqassets.engine.execution.board import Board, followed
from seqassets.engine.execution.shared_workers import SharedWorkers
from seqassets.engine.execution.workers import ThisProcess, Workers, in_order
from seqassets.engine.ingest.read_task import FileResult, ReadTask
from seqassets.engine.ingest.threads import Threads, suits_threads
from seqassets.engine.progress import Update
from seqassets.errors import SeqassetsError
from seqassets.sources.chunk import Chunk
from seqassets.sources.ranges import FileRange, NotDivisible
from seqassets.sources.reading import file_ranges

# Opening a file and telling its layout takes as long as reading about this much more.
_BYTES_TO_OPEN = 100_000
# Ranges cost a second copy of the rows, so a file must be this far over a worker's share for them.
_OVER_FAIR_SHARE = 1.2
# This process cuts all ranges into shards, about as fast as this many workers read whole files.
_MOST_SPEED_UP_BY_RANGES = 3
_KEPT_BLOCK_BYTES = 31 << 20


def read_all(
    tasks: Sequence[ReadTask], shared: SharedWorkers | None, update: Update
) -> Generator[FileResult, None, None]:
    """Each task's result, in order. `update` is told the bytes that are done."""
    # Once it has freed a block this large, glibc keeps smaller ones for reuse. It would otherwise
    # return each block of text to the system, and have to fault the next one in.
    bytes(_KEPT_BLOCK_BYTES)
    workers = _choose_workers(tasks, shared) if shared else ThisProcess()
    if isinstance(workers, ThisProcess):
        done = 0
        for task in tasks:
            yield task.run(partial(_update_share, update, done, task.size))
            done += task.size
        return
    assert shared
    if isinstance(workers, Threads):
        # The board goes first, and a thread stops when it finds no board to report to.
        with closing(workers), shared.board(tasks[0].store) as board:
            yield from _read_on_workers(tasks, workers, board, update, by_scratch=False)
        return
    try:
        with shared.board(tasks[0].store) as board:
            # The scratch folder of a bucket's store is seen by this machine only.
            by_scratch = not (shared.cluster and tasks[0].store.url)
            yield from _read_on_workers(tasks, workers, board, update, by_scratch)
    except BaseException:
        shared.close()
        raise


def _update_share(update: Update, before: int, size: int, share: float) -> None:
    update(before + share * size)


def _choose_workers(tasks: Sequence[ReadTask], shared: SharedWorkers) -> Workers | Threads:
    if len(tasks) == 1 and not _has_ranges(tasks[0]):
        return ThisProcess()
    servers = {file.remote.path.server for task in tasks for file in task.files if file.remote}
    if shared.compute.scheduler and any(server.holds_credential for server in servers):
        return ThisProcess()
    count = shared.count_for(sum(task.size + _BYTES_TO_OPEN * len(task.files) for task in tasks))
    if not shared.compute.scheduler and suits_threads(tasks, count):
        return Threads(count)
    return shared.get(count if any(task.may_divide for task in tasks) else min(count, len(tasks)))


def _has_ranges(task: ReadTask) -> bool:
    with suppress(NotDivisible, SeqassetsError):
        return task.may_divide and not next(file_ranges(task.files[0])).is_last
    return False


def _read_on_workers(
    tasks: Sequence[ReadTask],
    workers: Workers | Threads,
    board: Board,
    update: Update,
    by_scratch: bool,
) -> Iterator[FileResult]:
    """Small files go to the workers whole. A large one is cut here, from ranges that they read."""
    sizes = np.array([task.size for task in tasks], np.float64)
    count = workers.count
    too_large = _OVER_FAIR_SHARE * sizes.sum() / min(max(count, 2), _MOST_SPEED_UP_BY_RANGES)
    with followed(board, sizes, update) as shares:
        started = {
            number: workers.start(_read_files, task.for_worker(), board, number)
            for number, task in enumerate(tasks)
            if not (task.size > too_large and _has_ranges(task))
        }
        # The ranges that threads have read wait in memory.
        ahead = count if isinstance(workers, Threads) else 2 * count
        read_ranges = partial(_read_ranges, workers, board, ahead, by_scratch)
        for number, task in enumerate(tasks):
            if number in started and (found := started.pop(number)()):
                result, created = found
                task.created.update(created)
                _note_malformed(task, result)
            else:
                result = task.run(partial(shares.put, number), read_ranges)
            shares[number] = 1
            yield result


def _note_malformed(task: ReadTask, result: FileResult) -> None:
    # The limit counts by file, and the result of a group does not say which file was bad.
    if len(task.files) == 1:
        task.limit.note(task.files[0].name, result.malformed, result.records, result.examples)


def _read_files(task: ReadTask, board: Board, number: int) -> tuple[FileResult, set[str]] | None:
    """Run a whole task in a worker. None means that the build must run it instead."""
    _require_store(board)
    with suppress(SeqassetsError, OSError):
        task.check_unchanged()
        return task.run(partial(board.report, number)), task.created
    return None


@lru_cache(maxsize=1)
def _require_store(board: Board) -> None:
    """A worker that cannot use the store fails the build now, and not after the source is read."""
    board.read()


def _read_ranges(
    workers: Workers | Threads,
    board: Board,
    ahead: int,
    by_scratch: bool,
    task: ReadTask,
    parts: Iterable[FileRange],
) -> Iterator[Iterable[Chunk]]:
    def start(part: FileRange) -> Callable[[], Iterable[Chunk]]:
        path = folder / str(part.start) if by_scratch else None
        result = workers.start(_read_range, task.for_worker(), board, part, path)

        def chunks() -> Iterable[Chunk]:
            if (found := result()) is None:
                return task.read_range(part)
            if not path:
                return found
            with path.open("rb") as file:
                # Deleted this early, most of it is never written to the disk.
                path.unlink()
                return list(pickle.load(file))

        return chunks

    with task.store.scratch() as folder:
        yield from in_order(map(start, parts), ahead)


def _read_range(
    task: ReadTask, board: Board, part: FileRange, path: Path | None
) -> list[Chunk] | None:
    """Read one range in a worker. None means that the build must read it instead.

    With a `path`, the chunks go through that file, which is several times as quick as a pipe.
    """
    _require_store(board)
    with suppress(SeqassetsError, NotDivisible, OSError):
        task.check_unchanged()
        chunks = list(task.limit.watch(task.files[0].name, task.read_range(part)))
        if not path:
            return chunks
        with path.open("wb") as file:
            pickle.dump(chunks, file, 5)
        return []
    return None
