import subprocess
import sys
from pathlib import Path

import pytest

from seqassets import SeqassetsError
from seqassets.sources.files import opening
from seqassets_tests.sources.files.test_bytes import COMPRESSORS
from seqassets_tests.sources.reading import read

CAPPED = """
import resource, sys
from pathlib import Path
from seqassets_tests.sources.reading import read

resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
for name in sys.argv[1:]:
    try:
        print(*read(Path(name))["text"])
    except Exception as error:
        print(error)
"""


@pytest.mark.parametrize("padding", [4, 70_000])
@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz"])
def test_zeros_between_and_after_streams_are_padding(tmp_path, suffix, padding):
    content = b"".join(COMPRESSORS[suffix](line) + bytes(padding) for line in (b"a\n", b"b\n"))
    assert read(tmp_path / f"a.txt.{suffix}", content)["text"] == ["a", "b"]


@pytest.mark.parametrize("place", [0, 14])
@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_damage_in_a_later_stream_is_not_the_end_of_the_file(tmp_path, suffix, place):
    packed = COMPRESSORS[suffix]("".join(f"{n}\n" for n in range(999)).encode())
    damaged = packed[:place] + b"\xff" * 8 + packed[place + 8 :]
    with pytest.raises(SeqassetsError, match="is a cut-off or damaged"):
        read(tmp_path / f"a.txt.{suffix}", packed + damaged)


def test_zstd_windows_are_read_up_to_two_gigabytes(tmp_path):
    compressor = opening.zstd.ZstdCompressor()
    frame = bytearray(compressor.compress(b"oak\n") + compressor.flush())
    paths = [tmp_path / f"{bits}.txt.zst" for bits in (28, 31, 32)]
    for path in paths:
        # A frame of unknown size gives its window in its sixth byte.
        frame[5] = int(path.name[:2]) - 10 << 3
        path.write_bytes(frame)
    command = [sys.executable, "-c", CAPPED, *paths]
    said = subprocess.check_output(command, text=True, cwd=Path(__file__).parents[3]).splitlines()
    assert said[:2] == ["oak", "oak"]
    assert said[2].startswith("32.txt.zst needs more memory") and "limit of 2 GB" in said[2]
