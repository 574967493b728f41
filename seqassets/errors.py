"""Errors that a user can put right. Each message names the place, the cause and the remedy."""

import difflib
import errno
import importlib
import os
import sysconfig
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import Any
from urllib.parse import quote, quote_plus

HIDDEN = "***"
# Shorter text would match ordinary words, and is no key to a service.
_SHORTEST_SECRET = 6
_secrets: set[str] = set()


def remember_secret(text: str) -> None:
    """Keep this text out of every later error and warning of this process."""
    if len(text := text.strip()) >= _SHORTEST_SECRET:
        encoded = text.encode(errors="replace")
        # A library's error may show it as part of a URL, or through `repr`.
        _secrets.update([text, quote(encoded), quote_plus(encoded), repr(text)[1:-1]])


def known_secrets() -> list[str]:
    """Each spelling of each secret. The longest comes first, since it may hold a shorter one."""
    return sorted(_secrets, key=len, reverse=True)


def adopt_secrets(spellings: Iterable[str]) -> None:
    """Take over another process's `known_secrets`, without spelling each of them anew."""
    _secrets.update(spellings)


def without_secrets(text: str) -> str:
    for secret in known_secrets():
        text = text.replace(secret, HIDDEN)
    return text


class SeqassetsError(Exception):
    """The work or a check failed. The command line prints the message, with no traceback.

    A stage can name the `setting` at fault, and the engine adds its place in the project file.
    """

    exit_status = 1
    _build_report: dict[str, Any] | None = None
    """What the build that it stopped had done, for the command to print."""

    def __init__(self, *message: object, setting: str | None = None) -> None:
        super().__init__(*(without_secrets(m) if isinstance(m, str) else m for m in message))
        self.setting = setting


class UsageError(SeqassetsError):
    """The request or the project file is wrong."""

    exit_status = 2


def suggest(name: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest valid name, or else lists them all."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    if nearest := difflib.get_close_matches(name.lower(), by_lower_case, n=1):
        return f'Did you mean "{by_lower_case[nearest[0]]}"?'
    return f"Choose from: {', '.join(by_lower_case.values())}."


_NOT_THE_USERS = (
    str(Path(__file__).parent),
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
)


def describe_exception(error: BaseException) -> str:
    """Any other exception in one line, with the place in the user's code that raised it."""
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
    is_refused = isinstance(error, PermissionError) and error.filename and not own
    if isinstance(error, OSError) and (error.errno == errno.EROFS or is_refused):
        return f"{error.filename}: {error.strerror}. Put that right and run again."
    frame = (own or frames)[-1]
    return (
        f"{type(error).__name__}: {error} (in {frame.name}, {Path(frame.filename).name}, line "
        f"{frame.lineno}). Set SEQASSETS_DEBUG=1 to see the traceback."
    )


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise SeqassetsError(
            f'This needs {module}, which is not installed. Run: pip install ".[{extra}]" '
            "in your clone of seqassets."
        ) from error
