"""Keeps Dask's profiler from freezing its process on a Python before 3.11.9.

The profiler calls `sys._current_frames` a hundred times a second. On those releases the call holds
a lock of the interpreter's, and may start a garbage collection that needs the same lock. Later
releases put off collections during the call, and so does this module.
"""

import sys
import threading
from functools import cache
from types import FrameType

from seqassets.store.garbage_collector import collector_paused


@cache
def prevent_profiler_deadlock() -> None:
    if sys.version_info[:3] >= (3, 11, 9):
        return
    current_frames, one_at_a_time = sys._current_frames, threading.Lock()

    def without_collection() -> dict[int, FrameType]:
        with one_at_a_time, collector_paused():
            return current_frames()

    sys._current_frames = without_collection
