"""Paths as users write them, and the user's cache."""

import os
from pathlib import Path


def expand_home(path: str | os.PathLike[str]) -> Path:
    """As a shell does. `Path.expanduser` raises at `~draft.csv`, where no user has that name."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def user_cache() -> Path:
    """A folder of results that serve all of the user's stores, and can be worked out again."""
    from platformdirs import user_cache_path

    own = os.environ.get("SEQASSETS_CACHE")
    return expand_home(own) if own else user_cache_path("seqassets")
