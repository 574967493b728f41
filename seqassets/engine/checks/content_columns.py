"""Which columns of an asset a model will see, so that the leakage check compares only those."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from seqassets.columns.kinds import FROM_ASSET, with_cx_block
from seqassets.columns.tokens import PAIR_MASKS, holds_ids, is_text
from seqassets.store.shards.parts import PartFile

_ID_COLUMNS = ("input_ids", "src_ids", *PAIR_MASKS)
_USUAL_NAMES = {
    *("text", "content", "document", "sentence", "messages", "conversations"),
    *("smiles", "sequence", "music"),
}
_IDENTIFIER_OR_LABEL = re.compile(
    r"(?i:(^|[\W_])(id|idx|index|uu?id|guid|url|barcode|labels?|split)$)"
    r"|[a-z]I[dD]$|^(__index_level_\d+__|Unnamed: \d+|)$"
)
_NUMBER_OR_TIME = r"^[\d .,:/TZ-]*(\+\d\d:?\d\d)?$"
# A name that ends in a number, a hash or a UUID, or a URL.
_KEY = r"^([\w.:/#-]*\d|[\da-fA-F-]{16,}|\w+://\S*)$"
_SAMPLE_ROWS = 1000
# The mean size of a value from which a column holds prose, and not a name or a category.
_LONG_BYTES = 24
# Rows of fewer numbers than this are often equal by chance.
_TELLING_NUMBERS = 4


def known_columns(schema: pa.Schema, tokenized: Collection[str] = ()) -> list[str]:
    """The token ids; or else the columns that will be `tokenized`; or else a MIDI piece's notes."""
    return (
        [field.name for field in schema if field.name in _ID_COLUMNS and holds_ids(field.type)]
        or with_cx_block([name for name in schema.names if name in tokenized], schema)
        or [name for name in schema.names if name == "notes_hash"]
    )


def guessed_columns(
    schema: pa.Schema,
    files: Iterable[PartFile],
    read_as_text: Collection[str] = (),
    tell_rows_apart: Callable[[list[str]], bool] = lambda columns: True,
    file_columns: Collection[str] = (),
) -> list[str]:
    """The fewest columns that hold a row's content, judged by the first rows of `files`.

    Columns with a usual name, and those that a stage `read_as_text`, are tried first. Where a
    passage has many questions, the passage does not `tell_rows_apart`, and more columns are added.
    """
    # A row is the same row whichever file, or input of a `concat` or `mix`, it came from.
    every = [
        name for name in schema.names if name not in (FROM_ASSET, *file_columns)
    ] or schema.names
    features = [name for name in every if not _IDENTIFIER_OR_LABEL.search(name)]
    usual = [name for name in every if name in read_as_text or name.casefold() in _USUAL_NAMES]
    usual = with_cx_block([name for name in usual if _may_be_content(schema, name)], schema)
    if usual and tell_rows_apart(usual):
        return usual
    sample = pa.Table.from_batches(list(_first_rows(files)), schema)
    values = {name: sample[name].cast(_value_type(schema, name)) for name in features}
    others = [name for name in features if _may_be_content(schema, name)]
    others = [name for name in others if not _mostly_match(values[name], _NUMBER_OR_TIME)]
    keys = [name for name in others if _mostly_match(values[name], _KEY)]
    # A key, such as an image's URL, is the content only of a row that has nothing else.
    if usual or keys != others:
        others = [name for name in others if name not in keys]
    long = [name for name in every if name in usual or (name in others and _are_long(values[name]))]
    if long and tell_rows_apart(long):
        return long
    if long:
        return [n for n in every if n in long or (n in others and not _are_row_names(values[n]))]
    # Short values that many rows share are categories, and rows that share one are no copies.
    if others and tell_rows_apart(others):
        return others
    return features if len(features) >= _TELLING_NUMBERS and tell_rows_apart(features) else every


def _first_rows(files: Iterable[PartFile]) -> Iterator[pa.RecordBatch]:
    wanted = _SAMPLE_ROWS
    for batch in (batch for file in files for batch in file.batches()):
        yield batch.slice(0, wanted)
        wanted -= len(batch)
        if wanted <= 0:
            return


def _value_type(schema: pa.Schema, name: str) -> pa.DataType:
    kind = schema.field(name).type
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def _may_be_content(schema: pa.Schema, name: str) -> bool:
    """Numbers, times and truth values only describe a row that has text, bytes or lists."""
    kind = _value_type(schema, name)
    return not (pa.types.is_primitive(kind) or pa.types.is_decimal(kind) or pa.types.is_null(kind))


def _mostly_match(values: pa.ChunkedArray, pattern: str) -> bool:
    if not is_text(values.type):
        return False
    return bool((pc.mean(pc.match_substring_regex(values, pattern)).as_py() or 0) > 0.95)


def _are_row_names(values: pa.ChunkedArray) -> bool:
    """Whether each row has a single word of its own."""
    return _mostly_match(values, r"^\S*$") and len(values.unique()) == len(values)


def _are_long(values: pa.ChunkedArray) -> bool:
    if not is_text(values.type):
        return True
    return bool((pc.mean(pc.binary_length(values)).as_py() or 0) >= _LONG_BYTES)
