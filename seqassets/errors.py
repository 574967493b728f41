"""Errors that a user can put right. Each message names the place, the cause and the remedy."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class SeqassetsError(Exception):
    """The work or a check failed. The command line prints the message, with no traceback."""

    exit_status = 1


class UsageError(SeqassetsError):
    """The request or the project file is wrong."""

    exit_status = 2


def suggest(name: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest valid name, or else lists them all."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    if nearest := difflib.get_close_matches(name.lower(), by_lower_case, n=1):
        return f'Did you mean "{by_lower_case[nearest[0]]}"?'
    return f"Choose from: {', '.join(by_lower_case.values())}."


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise SeqassetsError(
            f'This needs {module}, which is not installed. Run: pip install ".[{extra}]" '
            "in your clone of seqassets."
        ) from error
