"""Paths as users write them."""

import os
from pathlib import Path


def expand_home(path: str | os.PathLike[str]) -> Path:
    """As a shell does. `Path.expanduser` raises at `~draft.csv`, where no user has that name."""
    return Path(os.path.expanduser(path))  # noqa: PTH111
