"""Making Ctrl-C end a build even while a stage is deep inside native code.

Python raises `KeyboardInterrupt` only between its own instructions, and no thread can step in while
native code holds the interpreter's lock. The signal's arrival can still be written to a pipe, so a
small second process reads that. It kills a command that has not ended by itself soon afterwards,
which the store is made to survive.
"""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_GRACE_SECONDS = 1.5

_WATCHDOG = f"""
import os, select, sys
parent, signals = int(sys.argv[1]), b"?"
while signals and {int(signal.SIGINT)} not in signals:
    signals = os.read(0, 64)
if signals:
    select.select([], [], [], {_GRACE_SECONDS})
    if os.getppid() == parent:
        os.write(2, b"\\nStopped a stage that did not answer Ctrl-C. Finished shards are kept.\\n")
        os.kill(parent, {int(signal.SIGKILL)})
"""


@contextmanager
def killed_if_stuck_after_ctrl_c() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    # A script's background jobs start with the signal ignored, and could not be stopped by it.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    command = [sys.executable, "-I", "-S", "-c", _WATCHDOG, str(os.getpid())]
    # In a session of its own, the watchdog is not itself interrupted by the terminal.
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True
    ) as watchdog:
        assert watchdog.stdin
        os.set_blocking(watchdog.stdin.fileno(), False)
        previous = signal.set_wakeup_fd(watchdog.stdin.fileno(), warn_on_full_buffer=False)
        try:
            yield
        finally:
            signal.set_wakeup_fd(previous)
            watchdog.kill()
