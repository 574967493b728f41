"""Reads the examples out of the manual's pages."""

import re
from pathlib import Path

CLONE = Path(__file__).parents[1]

_VARYING = (
    r"\b[0-9a-f]{16}\b",  # A version's id or a file's hash.
    r"\b[\d.]+ (s|min|kB|MB)\b",  # Records hold times, so even their sizes vary.
    r"(?<=worst_cosine).*|(?<=worst_error).*",
    r"(?<=\.\d\d)\d{2,}",  # Processors round a vector's last decimals differently.
)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (CLONE / page).read_text(), re.S)


def console_steps(page):
    """Each command that follows a `$` on the page, with the output that is shown for it."""
    steps = re.split(r"^\$ ", "".join(blocks(page, "console")), flags=re.M)[1:]
    return [tuple(step.split("\n", 1)) for step in steps]


def without_what_varies(output):
    """The lines of a command's output, without what differs between runs or machines."""
    masked = re.sub("|".join(_VARYING), "~", output)
    return [" ".join(line.split()) for line in masked.splitlines()]
