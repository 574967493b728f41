"""Errors that a user can put right. Each message names the place, the cause and the remedy."""

import difflib
from collections.abc import Iterable


class SeqassetsError(Exception):
    """The work or a check failed. The command line prints the message, with no traceback.

    A stage can name the `setting` at fault, and the engine adds its place in the project file.
    """

    exit_status = 1

    def __init__(self, *message: object, setting: str | None = None) -> None:
        super().__init__(*message)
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
