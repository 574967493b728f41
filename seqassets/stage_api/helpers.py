"""Work that many stages need, done as the rest of seqassets does it."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from seqassets.columns.ranges import Numbers
from seqassets.errors import UsageError, suggest
from seqassets.sources.files.source_file import SourceFile
from seqassets.sources.files.text_stream import open_text
from seqassets.sources.settings import ReadSettings


def require_splits(setting: str, named: Iterable[str], splits: Sequence[str]) -> None:
    """Refuse a setting that names a split which is not among the input's `splits`."""
    for name in named:
        if name not in splits:
            problem = f'the input has no split "{name}". {suggest(name, splits)}'
            raise UsageError(problem, setting=setting)


def read_lines(path: Path, name: str) -> Iterator[tuple[pa.Array, Numbers]]:
    """A text file's lines that are not blank, in blocks, with their line ends and their numbers.

    The file is decompressed and decoded as a source would be. Errors call it `name`.
    """
    with open_text(SourceFile(path, name, "train", ReadSettings())) as stream:
        yield from (block.filled_lines() for block in stream.blocks())
