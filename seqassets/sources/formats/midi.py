"""MIDI files, loose or in zip, tar and Parquet files. One row is one file, not yet parsed."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import groupby
from pathlib import PurePosixPath
from typing import BinaryIO

import pyarrow as pa

from seqassets.errors import SeqassetsError
from seqassets.midi.columns import MUSIC
from seqassets.sources.chunk import Chunk, Skipped
from seqassets.sources.files.archives import BadMember, Member, tar_members, zip_members
from seqassets.sources.files.opening import BadCompression, Decompressed, open_file
from seqassets.sources.files.source_file import SourceFile
from seqassets.sources.files.split_names import TRAIN, UnclearSplits, mentions_split, splits_by_name
from seqassets.sources.formats import (
    MIDI_CONTAINERS,
    MIDI_SUFFIXES,
    TAR_SUFFIXES,
    parquet,
    suffix_of,
)
from seqassets.sources.formats.binary_rows import BinaryRow, in_chunks
from seqassets.sources.request import Request

# A loose file's name stays out of its row, so that renaming it rebuilds nothing.
_SCHEMA = pa.schema([("member", pa.string()), MUSIC])
_NESTED = "archive inside an archive"


def read(request: Request) -> Iterator[Chunk]:
    file = request.file
    with open_file(file) as handle:
        container = _container(file, handle)
        if container in (".parquet", ".pq"):
            yield from parquet.read(request)
        elif container:
            yield from _unpacked(container, request, handle)
        else:
            yield from in_chunks([_loose(file, handle)], _SCHEMA, handle.tell)


def _container(file: SourceFile, handle: BinaryIO) -> str | None:
    """The suffix of the kind of container that the file is. A name counts before the content."""
    suffix = suffix_of(file.path)
    if suffix in (*MIDI_SUFFIXES, *MIDI_CONTAINERS):
        return suffix if suffix in MIDI_CONTAINERS else None
    head = Decompressed(file, handle).read(262)
    if head[257:] == b"ustar":
        return TAR_SUFFIXES[0]
    return {b"PK\x03\x04": ".zip", b"PAR1": ".parquet"}.get(head[:4])


def _loose(file: SourceFile, handle: BinaryIO) -> BinaryRow | Skipped:
    try:
        content = Decompressed(file, handle).read(file.settings.max_record_bytes + 1)
    except BadCompression as error:
        return Skipped(1, "malformed", str(error))
    return _within_limit(BinaryRow(1, None, content), file)


def _members(container: str, file: SourceFile, handle: BinaryIO) -> Iterator[Member]:
    if container == ".zip":
        return zip_members(handle, file.name)
    return tar_members(Decompressed(file, handle), file.name)


def _unpacked(container: str, request: Request, handle: BinaryIO) -> Iterator[Chunk]:
    file = request.file
    splits = cache(lambda: _splits_of_members(container, request))

    def split_of(numbered: tuple[int, Member]) -> str | None:
        # Listing a tar file takes a second pass over it, so that waits for a name that may need it.
        name = numbered[1].name
        may_have_one = file.members_name_splits and mentions_split(name)
        split = splits().get(name) if may_have_one else None
        return None if split == TRAIN else split

    warning = (
        f"{file.name} holds other archives, which are not read. Unpack it, and give its "
        "folder as the path."
    )
    for split, members in groupby(enumerate(_members(container, file, handle), 1), split_of):
        records = (_from_member(number, member, file) for number, member in members)
        for chunk in in_chunks(records, _SCHEMA, handle.tell):
            is_nested = any(record.reason == _NESTED for record in chunk.skipped)
            yield replace(chunk, split=split, warnings=[warning] if is_nested else [])


def _splits_of_members(container: str, request: Request) -> dict[str, str]:
    with open_file(request.file) as handle:
        names = [member.name for member in _members(container, request.file, handle)]
    try:
        return splits_by_name([name for name in names if not _why_not_midi(name)], are_titles=True)
    except UnclearSplits as unclear:
        raise SeqassetsError(
            f"In {request.file.name}, {unclear.named} is named like a held-out split, but it is "
            f"unclear which split {unclear.other} belongs to. Unpack it and name the splits in "
            f"{request.place}.path, or put all of it in one:\n"
            f'  path: {{train: "{request.file.name}"}}'
        ) from None


def _why_not_midi(name: str) -> str | None:
    path = PurePosixPath(name)
    # macOS adds a hidden ._song.mid for each song that it packs.
    if path.name.startswith("."):
        return "hidden file"
    if path.suffix.lower() in MIDI_SUFFIXES:
        return None
    return _NESTED if suffix_of(path) in MIDI_CONTAINERS else "not named as MIDI"


def _from_member(number: int, member: Member, file: SourceFile) -> BinaryRow | Skipped:
    if reason := _why_not_midi(member.name):
        return Skipped(number, reason, member.name, malformed=False)
    try:
        content = member.read(file.settings.max_record_bytes + 1)
    except BadMember as problem:
        return Skipped(number, "malformed", f"{member.name}: {problem}")
    return _within_limit(BinaryRow(number, member.name, content), file)


def _within_limit(row: BinaryRow, file: SourceFile) -> BinaryRow | Skipped:
    if len(row.content) <= (limit := file.settings.max_record_bytes):
        return row
    cause = f"{row.label or 'the file'} is over {limit:,} bytes; raise max_record_bytes to read it"
    return Skipped(row.line, "too large", cause)
