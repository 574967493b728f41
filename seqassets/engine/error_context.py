"""Turning whatever a stage raises into an error that says where it happened."""

from collections.abc import Iterator
from contextlib import contextmanager

from seqassets.errors import SeqassetsError, UsageError, describe_exception
from seqassets.store.full_disk import describe_full_disk, is_out_of_space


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
        # Use our own class, because a stage's subclass may take other arguments or fail to
        # unpickle.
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
        problem = describe_full_disk(error) if is_out_of_space(error) else describe_exception(error)
        raise SeqassetsError(f"{work}: {problem}") from error
