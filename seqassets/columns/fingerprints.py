"""Molecules' fingerprints: reading SMILES, Morgan bits packed eight to a byte, and Tanimoto."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from seqassets.columns.vectors import matrix_of
from seqassets.errors import import_extra

Packed = NDArray[np.uint8]
"""One fingerprint a row, in the order of `np.packbits`."""

_RADIUS = b"morgan_radius"
_LOG_NOISE = re.compile(r"^\[[\d:]+\] (SMILES Parse Error: )?| (for input|while parsing): .*")


def parse_smiles(text: str | None) -> tuple[Any, str | None]:
    """RDKit's molecule and None, or None and the reason why the text is no molecule."""
    chem, base = import_extra("rdkit.Chem", "molecules"), import_extra("rdkit.rdBase", "molecules")
    smiles = (text or "").strip()
    # RDKit would stop at such a character, and take what came before it for the whole.
    if not (smiles and smiles.isascii() and smiles.isprintable()):
        return None, "a SMILES is one line of ASCII characters"
    options = chem.SmilesParserParams()
    options.parseName = False
    with base.BlockLogs(), base.CaptureErrorLog() as log:
        molecule = chem.MolFromSmiles(smiles, options)
    if molecule is not None:
        return molecule, None
    reason = _LOG_NOISE.sub("", log.messages.partition("\n")[0])
    return None, reason or "what follows the space is no CXSMILES block"


def morgan(molecules: Sequence[Any], radius: int = 2, bits: int = 2048) -> Packed:
    """The fingerprints of RDKit's molecules. None gives one with no bit set."""
    generators = import_extra("rdkit.Chem.rdFingerprintGenerator", "molecules")
    generator = generators.GetMorganGenerator(radius=radius, fpSize=bits)
    packed = np.zeros((len(molecules), bits // 8), np.uint8)
    for row, molecule in enumerate(molecules):
        if molecule is not None:
            packed[row] = np.packbits(generator.GetFingerprintAsNumPy(molecule))
    return packed


def tanimoto(first: Packed, second: Packed) -> NDArray[np.float64]:
    """The similarity of each of `first` to each of `second`. With no bit set in either, it is 0."""
    asked, stored = (np.ascontiguousarray(each).view(np.uint64) for each in (first, second))
    counts = _bit_counts(stored)
    scores = np.empty((len(first), len(second)))
    for row, (words, count) in enumerate(zip(asked, _bit_counts(asked), strict=True)):
        shared = _bit_counts(stored & words)
        scores[row] = shared / np.maximum(counts + count - shared, 1)
    return scores


def _bit_counts(words: NDArray[Any]) -> NDArray[np.int32]:
    # `einsum` adds up short rows several times as fast as `sum` does.
    counts: NDArray[np.int32] = np.einsum("ij->i", np.bitwise_count(words), dtype=np.int32)
    return counts


def fingerprint_field(name: str, radius: int, bits: int) -> pa.Field:
    """A column of packed bits. Its metadata says how to make a fingerprint to compare with it."""
    return pa.field(name, pa.list_(pa.uint8(), bits // 8), metadata={_RADIUS: str(radius)})


def is_fingerprint(field: pa.Field) -> bool:
    """Whether the field holds packed fingerprints, as one from `fingerprint_field` does."""
    return _RADIUS in (field.metadata or {}) and pa.types.is_fixed_size_list(field.type)


def morgan_options(field: pa.Field) -> tuple[int, int]:
    """The radius and the bits of a `fingerprint_field`."""
    return int(field.metadata[_RADIUS]), field.type.list_size * 8


def unpacked_schema(schema: pa.Schema) -> pa.Schema:
    """The columns that `unpacked` gives."""
    fields = (
        pa.field(f.name, pa.list_(pa.uint8(), f.type.list_size * 8)) if is_fingerprint(f) else f
        for f in schema
    )
    return pa.schema(fields, schema.metadata)


def unpacked(rows: pa.RecordBatch) -> pa.RecordBatch:
    """The rows with each fingerprint as a 0 or a 1 for each bit."""
    for index, field in enumerate(rows.schema):
        if is_fingerprint(field):
            bits = np.unpackbits(matrix_of(rows[index]), axis=1)
            nulls = rows[index].is_null() if rows[index].null_count else None
            column = pa.FixedSizeListArray.from_arrays(bits.ravel(), bits.shape[1], mask=nulls)
            rows = rows.set_column(index, field.name, column)
    return rows
