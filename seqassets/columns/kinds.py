"""The kinds of column that a stage can ask for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pyarrow as pa

from seqassets.columns.tokens import holds_ids, is_list, is_text
from seqassets.columns.values import has_length
from seqassets.errors import SeqassetsError


@dataclass(frozen=True)
class Holds:
    """What a column must hold, as in `Annotated[Column, Holds("text", pa.types.is_string)]`."""

    description: str
    accepts: Callable[[pa.DataType], bool]

    def check(self, schema: pa.Schema, *columns: str) -> None:
        """Refuse any of these columns that has another type. An absent or all-null one passes."""
        for field in (schema.field(name) for name in columns if name in schema.names):
            if not (self.accepts(field.type) or pa.types.is_null(field.type)):
                raise SeqassetsError(
                    f'This stage needs {self.description} in the column "{field.name}", which '
                    f"holds {field.type}. Name another column, or set its type under types: in "
                    "the source."
                )


TEXT = Holds("text", is_text)
TEXT_OR_LISTS = Holds("text or lists", has_length)
TOKEN_IDS = Holds("lists of token ids", holds_ids)
INTEGER_LISTS = Holds("lists of integers", holds_ids)
WORDS = Holds("lists of words", lambda kind: is_list(kind) and is_text(kind.value_type))

WORD_COLUMNS = ("words", "src_words")
"""The columns that `split_words` makes."""


FROM_ASSET = "from_asset"
"""The column in which `concat` and `mix` name each row's input."""

CX_BLOCK = "cx_block"
"""The column for what a SMILES cannot say of a molecule, such as that it is a racemate."""


def with_cx_block(columns: Sequence[str], schema: pa.Schema) -> list[str]:
    """These columns, and `cx_block` if it completes one of them. Equal SMILES may differ in it."""
    completes = CX_BLOCK in schema.names and "smiles" in map(str.casefold, columns)
    return list(dict.fromkeys([*columns, CX_BLOCK] if completes else columns))
