"""The source of the modules that define users' stages."""

import inspect
import linecache
import sys
import traceback
from weakref import WeakKeyDictionary

SOURCE_AS_RUN: dict[str, str] = {}
"""By module, what its file held when its stages were defined."""
MODULES_OF: WeakKeyDictionary[type, list[str]] = WeakKeyDictionary()
"""A stage's own module, and the one that called the function that made it, if that is another."""


def record_source(stage: type) -> None:
    """Call it while the stage is being defined."""
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    running = (f.f_globals.get("__name__", "") for f in frames if f.f_code.co_name == "<module>")
    caller = next(running, "")
    # Ignore the main module, which differs between the command, a worker and a notebook.
    is_maker = caller not in ("", "__main__", "__mp_main__", stage.__module__)
    MODULES_OF[stage] = [stage.__module__, *[caller] * is_maker]
    SOURCE_AS_RUN.update({module: source_on_disk(module) for module in MODULES_OF[stage]})


def source_on_disk(module: str) -> str:
    try:
        linecache.checkcache()
        return inspect.getsource(sys.modules[module])
    except (KeyError, OSError, TypeError):
        return ""
