"""How a file lies in a bucket: as frames that can each be fetched, unpacked and checked alone.

    magic (8 bytes) | count of frames (8) | table | checksum of all that (8) | the frames

The table has three numbers for each frame: where it ends in the plain file, where it ends among the
packed frames, and the checksum of its plain bytes. A frame is compressed with Zstandard, unless
that would not make it smaller. Numbers are unsigned, of 64 bits, little-endian.

A compressed frame that starts with `H` holds small integers, such as token ids. Of each four plain
bytes, it has the first two in its first half and the other two, mostly zeros, in its second half.
"""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from seqassets.store.storage.base import Ranges

MAGIC = b"\x89SEQZ\r\n1"
FRAME_BYTES = 1 << 20
_LEVEL = 3
_HALVED = b"H"
_NUMBER = np.dtype("<u8")


class BadFrames(Exception):
    """The bytes are not those that `pack` wrote."""


@dataclass(frozen=True, eq=False)
class FrameTable:
    """Where each frame of one file lies."""

    header: bytes
    plain: Any
    """The offset of each frame in the plain file, and then the file's size."""
    packed: Any
    """The same in the packed file."""
    checksums: Any

    @staticmethod
    def header_size(start: bytes) -> int:
        """The size of the header of the packed file that starts with these bytes."""
        if not start.startswith(MAGIC):
            raise BadFrames
        return _header_size(int.from_bytes(start[8:16], "little"))

    @staticmethod
    def read(start: bytes) -> "FrameTable":
        header = start[: FrameTable.header_size(start)]
        if xxhash.xxh3_64_digest(header[:-8]) != header[-8:]:
            raise BadFrames
        plain, packed, checksums = np.frombuffer(header[16:-8], _NUMBER).reshape(-1, 3).T
        plain, packed = (np.append(0, ends.astype(np.int64)) for ends in (plain, packed))
        return FrameTable(header, plain, packed + len(header), checksums)

    @property
    def size(self) -> int:
        return int(self.plain[-1])

    def frames_in(self, ranges: Ranges | None) -> list[int]:
        """The numbers of the frames that hold these ranges, in order."""
        is_needed = np.full(len(self.checksums), ranges is None)
        for start, stop in ranges or ():
            if start < stop:
                first = np.searchsorted(self.plain, start, "right") - 1
                is_needed[first : np.searchsorted(self.plain, stop)] = True
        return list(np.flatnonzero(is_needed).tolist())

    def is_in(self, descriptor: int, frame: int) -> bool:
        """Whether an open plain file holds this frame."""
        start, stop = self.plain[frame : frame + 2]
        found = xxhash.xxh3_64_intdigest(os.pread(descriptor, stop - start, start))
        return found == int(self.checksums[frame])

    def unpack(self, frame: int, packed: bytes, offset: int = 0) -> Any:
        """The frame's plain bytes. `packed` is the part of the packed file from `offset` on."""
        start, stop = self.packed[frame : frame + 2] - offset
        content = memoryview(packed)[start:stop]
        size = int(self.plain[frame + 1] - self.plain[frame])
        try:
            plain = content if stop - start == size else _decompressed(content, size)
        except (OSError, pa.ArrowException) as error:
            raise BadFrames from error
        if xxhash.xxh3_64_intdigest(plain) != int(self.checksums[frame]):
            raise BadFrames
        return plain


def pack(plain: Path, packed: Path, cuts: Iterable[int]) -> FrameTable:
    """Write the packed form of a file. A frame ends at each of `cuts`."""
    ends = list(_frame_ends(plain.stat().st_size, cuts))
    table = np.empty((len(ends), 3), _NUMBER)
    with plain.open("rb") as source, packed.open("wb") as target:
        first = target.seek(_header_size(len(ends)))
        for number, end in enumerate(ends):
            content = source.read(end - source.tell())
            target.write(min(content, _compressed(content), key=len))
            table[number] = end, target.tell() - first, xxhash.xxh3_64_intdigest(content)
        header = MAGIC + len(ends).to_bytes(8, "little") + table.tobytes()
        header += xxhash.xxh3_64_digest(header)
        target.seek(0)
        target.write(header)
    return FrameTable.read(header)


def unpack_all(packed: bytes) -> bytes:
    table = FrameTable.read(packed)
    return b"".join(table.unpack(frame, packed) for frame in table.frames_in(None))


def _compressed(content: bytes) -> bytes:
    codec = pa.Codec("zstd", _LEVEL)
    if len(content) % 4 == 0:
        halves = np.frombuffer(content, np.uint16).reshape(-1, 2)
        if 2 * np.count_nonzero((sample := halves[::61, 1]) < 16) > len(sample):
            return _HALVED + bytes(codec.compress(halves.T.tobytes(), asbytes=True))
    return bytes(codec.compress(content, asbytes=True))


def _decompressed(content: memoryview, size: int) -> Any:
    if content[:1] != _HALVED or size % 4:
        return pa.decompress(content, size, "zstd")
    halves = np.frombuffer(pa.decompress(content[1:], size, "zstd"), np.uint16).reshape(2, -1)
    return np.stack(list(halves), axis=1).reshape(-1).view(np.uint8).data


def _frame_ends(size: int, cuts: Iterable[int]) -> Iterator[int]:
    start = 0
    for cut in sorted({int(cut) for cut in (*cuts, size) if 0 < cut <= size}):
        yield from range(start + FRAME_BYTES, cut, FRAME_BYTES)
        yield (start := cut)


def _header_size(frames: int) -> int:
    return len(MAGIC) + 8 + 3 * 8 * frames + 8
