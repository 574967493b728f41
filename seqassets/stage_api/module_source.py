"""The source of the modules that define users' stages."""

import inspect
import linecache
import sys

SOURCE_AS_RUN: dict[str, str] = {}
"""By module, what its file held when its stages were defined."""


def source_on_disk(module: str) -> str:
    try:
        linecache.checkcache()
        return inspect.getsource(sys.modules[module])
    except (KeyError, OSError, TypeError):
        return ""
