"""Turning whatever a stage raises into an error that says where it happened."""

import errno
import os
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from seqassets.errors import SeqassetsError, UsageError

_NOT_THE_USERS = (
    str(Path(__file__).parents[1]),
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
)


@contextmanager
def error_context(work: str, place: str | None = None) -> Iterator[None]:
    """Begin any error with the `work` that failed. `place` is the stage's in the project file."""
    try:
        with plain_errors(work):
            yield
    except SeqassetsError as error:
        message = str(error)
        if error.setting and place and isinstance(error, UsageError):
            message = f"{place}.{error.setting}: {message}"
        elif error.setting and place:
            message = f"{message} Set {error.setting}: in {place}."
        if not message.startswith(("pipelines.", work)):
            message = f"{work}: {message}"
        if message == str(error):
            raise
        # A stage's own class of error may not take these arguments, or unpickle in the parent.
        kind = UsageError if isinstance(error, UsageError) else SeqassetsError
        raise kind(message) from error


@contextmanager
def plain_errors(work: str) -> Iterator[None]:
    """Turn any other exception into a `SeqassetsError`, which is shown with no traceback."""
    try:
        yield
    except SeqassetsError:
        raise
    except (Exception, SystemExit) as error:
        raise SeqassetsError(f"{work}: {_describe(error)}") from error


def _describe(error: BaseException) -> str:
    if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
        return (
            "Out of memory. Build again with fewer --workers, a lower shard_rows: or fewer "
            "columns: in the source; finished shards stay."
        )
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"{os.strerror(error.errno)}. Free some space and build again; finished shards stay."
    frames = [
        f for f in traceback.extract_tb(error.__traceback__) if Path(f.filename).is_absolute()
    ]
    own = [frame for frame in frames if not frame.filename.startswith(_NOT_THE_USERS)]
    frame = (own or frames)[-1]
    return (
        f"{type(error).__name__}: {error} (in {frame.name}, {Path(frame.filename).name}, line "
        f"{frame.lineno}). Set SEQASSETS_DEBUG=1 to see the traceback."
    )
