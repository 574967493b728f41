"""Keeping an eye on work that takes up the calling thread."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def in_background(watch: Callable[[threading.Event], None]) -> Iterator[None]:
    """Run `watch` on a thread. Its event is set when the block ends, and it is then waited for."""
    finished = threading.Event()
    thread = threading.Thread(target=watch, args=(finished,), daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()
