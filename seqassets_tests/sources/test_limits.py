"""The stated limits, in a process that may not take the memory or the time to go past them."""

import gzip
import subprocess
import sys
from pathlib import Path

CAPPED = """
import resource, sys
from pathlib import Path
from seqassets import SeqassetsError
from seqassets_tests.sources.reading import read

resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
for name in sys.argv[1:]:
    try:
        read(Path(name))
    except SeqassetsError as error:
        print(error)
"""


def test_a_file_that_unpacks_to_four_gigabytes_is_refused_at_a_limit(tmp_path):
    cases = {
        "line.txt.gz": (b"", b"a", "limit of 64 MB"),
        "line.smi.gz": (b"", b"C", "limit of 64 MB"),
        "cell.csv.gz": (b"a,b\n" + b"x,1\n" * 300 + b'"', b"a", "limit of 64 MB"),
        "string.json.gz": (b'[\n"', b"a", "limit of 64 MB"),
        "deep.json.gz": (b"[\n", b"[", "limit of 63 levels"),
    }
    for name, (start, filling, _) in cases.items():
        (tmp_path / name).write_bytes(gzip.compress(start) + gzip.compress(filling * 2**20) * 4096)
    command = [sys.executable, "-c", CAPPED, *(tmp_path / name for name in cases)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert done.returncode == 0, done.stderr
    for message, (name, (*_, limit)) in zip(done.stdout.splitlines(), cases.items(), strict=True):
        assert message.startswith(name) and limit in message
