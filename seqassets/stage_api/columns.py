"""What columns of tokens, words and cells mean, and functions that work on whole Arrow columns.

The store and the loaders share this code, so it lives in `seqassets.columns`. Stages import it from
here, where the names keep working in later releases.

>>> ids, offsets = real_tokens(batch.rows)
>>> lengths = np.diff(offsets)
"""

from seqassets.columns.batches import BATCH_BYTES, BATCH_ROWS, exploded, row_bytes, rows_per_batch
from seqassets.columns.cells import (
    COUNT_COLUMNS,
    FILTER_PASS,
    GENE_COUNTS,
    GENE_LIST,
    GENE_POSITIONS,
    SYMBOL_LIST,
)
from seqassets.columns.conversations import conversation_text, holds_conversations
from seqassets.columns.fingerprints import (
    fingerprint_field,
    is_fingerprint,
    morgan,
    parse_smiles,
    tanimoto,
    unpacked,
    unpacked_schema,
)
from seqassets.columns.gather import Gatherer
from seqassets.columns.k_means import k_means, nearest_centres
from seqassets.columns.keys import key_hashes
from seqassets.columns.kinds import (
    CX_BLOCK,
    FROM_ASSET,
    INTEGER_LISTS,
    TEXT_OR_LISTS,
    TOKEN_IDS,
    WORD_COLUMNS,
    WORDS,
    with_cx_block,
)
from seqassets.columns.music import first_row_notes
from seqassets.columns.numbering import features_of, numbering_clash, with_features
from seqassets.columns.ranges import Numbers, grouped, joined_ranges, sort_order
from seqassets.columns.residues import is_residue_vocabulary, plain_residues
from seqassets.columns.row_hashes import Hashes, row_hashes
from seqassets.columns.tokens import (
    IGNORED_LABEL,
    LOSS_MASKS,
    MADE_BY_PACK,
    PAIR_MASKS,
    Flat,
    TokenInfo,
    cut_field,
    flat_rows,
    flatten,
    holds_ids,
    is_list,
    is_padded,
    is_text,
    offsets_of,
    real_tokens,
    unflatten,
    with_special_tokens,
    without_special_tokens,
)
from seqassets.columns.values import has_length, is_empty, previews, real_lengths, text_bytes
from seqassets.columns.vectors import VECTORS, holds_vectors, matrix_of, unit_vectors

__all__ = [
    "BATCH_BYTES",
    "BATCH_ROWS",
    "COUNT_COLUMNS",
    "CX_BLOCK",
    "FILTER_PASS",
    "FROM_ASSET",
    "GENE_COUNTS",
    "GENE_LIST",
    "GENE_POSITIONS",
    "IGNORED_LABEL",
    "INTEGER_LISTS",
    "LOSS_MASKS",
    "MADE_BY_PACK",
    "PAIR_MASKS",
    "SYMBOL_LIST",
    "TEXT_OR_LISTS",
    "TOKEN_IDS",
    "VECTORS",
    "WORDS",
    "WORD_COLUMNS",
    "Flat",
    "Gatherer",
    "Hashes",
    "Numbers",
    "TokenInfo",
    "conversation_text",
    "cut_field",
    "exploded",
    "features_of",
    "fingerprint_field",
    "first_row_notes",
    "flat_rows",
    "flatten",
    "grouped",
    "has_length",
    "holds_conversations",
    "holds_ids",
    "holds_vectors",
    "is_empty",
    "is_fingerprint",
    "is_list",
    "is_padded",
    "is_residue_vocabulary",
    "is_text",
    "joined_ranges",
    "k_means",
    "key_hashes",
    "matrix_of",
    "morgan",
    "nearest_centres",
    "numbering_clash",
    "offsets_of",
    "parse_smiles",
    "plain_residues",
    "previews",
    "real_lengths",
    "real_tokens",
    "row_bytes",
    "row_hashes",
    "rows_per_batch",
    "sort_order",
    "tanimoto",
    "text_bytes",
    "unflatten",
    "unit_vectors",
    "unpacked",
    "unpacked_schema",
    "with_cx_block",
    "with_features",
    "with_special_tokens",
    "without_special_tokens",
]
