import subprocess
import sys

# Collecting a `threading.local` takes the lock that `sys._current_frames` holds.
WORKER = """
import sys, threading
from seqassets.engine.execution.cluster import _Call, _call

class Cycle:
    def __init__(self):
        self.itself, self.local = self, threading.local()

def sample():
    return sys._current_frames()

_call(_Call(int, ()))
for _ in range(200_000):
    Cycle()
    assert threading.get_ident() in sample()
"""


def test_a_worker_that_has_run_a_task_can_be_profiled_while_garbage_is_collected():
    assert subprocess.run([sys.executable, "-c", WORKER], timeout=120, check=False).returncode == 0
