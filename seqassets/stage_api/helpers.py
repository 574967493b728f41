"""Work that many stages need, done as the rest of seqassets does it."""

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from pathlib import Path

import pyarrow as pa

from seqassets.columns.ranges import Numbers
from seqassets.columns.tokens import is_list, is_text
from seqassets.errors import UsageError, suggest
from seqassets.sources.files.source_file import SourceFile
from seqassets.sources.files.text_stream import open_text
from seqassets.sources.settings import ReadSettings
from seqassets.sources.shaping.schemas import conform, widen_type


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


def common_type(kinds: Sequence[pa.DataType]) -> pa.DataType | None:
    """A type that holds values of all these types as what they are, or None if there is none.

    Numbers are widened, and structs get each other's fields. A message's content that is text in
    one and a list of parts in another becomes JSON, as it does when one source reads both.

    >>> common_type([pa.int8(), pa.float32()]), common_type([pa.int8(), pa.string()])
    (DataType(float), None)
    """
    try:
        schemas = [pa.schema([("value", kind)]) for kind in kinds]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        wide = reduce(widen_type, kinds)
        return None if any(_becomes_text(kind, wide) for kind in kinds) else wide


def convert(values: pa.Array, kind: pa.DataType) -> pa.Array:
    """The values in a type that `common_type` gave. An Arrow error says that one does not fit."""
    if not pa.types.is_nested(kind) and kind != pa.json_():
        return values.cast(kind)
    return conform(pa.record_batch({"values": values}), pa.schema({"values": kind}), "An input")[0]


def _becomes_text(kind: pa.DataType, wide: pa.DataType) -> bool:
    if pa.types.is_struct(kind) and pa.types.is_struct(wide):
        return any(_becomes_text(field.type, wide[field.name].type) for field in kind)
    if is_list(kind) and is_list(wide):
        return _becomes_text(kind.value_type, wide.value_type)
    return is_text(wide) and not (is_text(kind) or pa.types.is_null(kind))
