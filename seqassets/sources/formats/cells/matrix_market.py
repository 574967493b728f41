"""Cell Ranger's folders: a text file of `gene cell count` lines, and lists of genes and cells."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from seqassets.errors import SeqassetsError
from seqassets.sources.files.companions import companion_names
from seqassets.sources.files.source_file import SourceFile
from seqassets.sources.files.text_stream import TextStream, mask, open_text
from seqassets.sources.formats.cells.layouts import Layout, cell_ranger_layout
from seqassets.sources.formats.cells.matrices import Coordinates, Triples
from seqassets.sources.formats.cells.tables import Table
from seqassets.sources.request import Request

_BANNER = re.compile(
    rb"%%MatrixMarket\s+matrix\s+coordinate\s+(integer|unsigned-integer|real|double)\s+general\b",
    re.IGNORECASE,
)
_SIZES = re.compile(r"(\d{1,18})\s+(\d{1,18})\s+(\d{1,18})", re.ASCII)

Lines = tuple[pa.StringArray, NDArray[np.int64]]
"""Some lines, and their numbers."""


@contextmanager
def open_matrix_market(request: Request) -> Iterator[Layout]:
    file = request.file
    features = _read_list(_companion(request, "genes"), ["id", "name", "feature_type"])
    barcodes = _read_list(_companion(request, "barcodes"), ["barcodes"])
    genes, cells = len(features["id"]), len(barcodes["barcodes"])
    with open_text(file) as stream:
        if not _BANNER.match(head := stream.peek(200).data):
            banner = head.decode(errors="replace").partition("\n")[0]
            raise SeqassetsError(
                f'{file.name} starts with "{banner}", and not as a sparse matrix of counts does: '
                '"%%MatrixMarket matrix coordinate integer general". Save it as .h5ad.'
            )
        blocks = _data_lines(stream)
        lines, numbers = next(blocks, (None, None))
        if lines is None or numbers is None or not (sizes := _SIZES.fullmatch(lines[0].as_py())):
            raise SeqassetsError(
                f"{file.name} does not give its numbers of genes, cells and entries in its first "
                "line after the comments. Copy it, or write it, again."
            )
        height, width, count = map(int, sizes.groups())
        if (height, width) not in ((genes, cells), (cells, genes)):
            raise SeqassetsError(
                f"{file.name} is {height:,} by {width:,}, but {file.companions['genes'].name} "
                f"lists {genes:,} genes and {file.companions['barcodes'].name} {cells:,} cells. "
                "Check that the three belong together, and that the lists have no header."
            )
        rest = chain([(lines[1:], numbers[1:])], blocks)
        entries = _entries(file.name, rest, height, width, count)
        matrix = Coordinates(entries, cells, genes, genes_first=height == genes)
        yield cell_ranger_layout(matrix, Table.of(barcodes), Table.of(features), request)


def _companion(request: Request, role: str) -> SourceFile:
    file = request.file
    if role not in file.companions:
        names = companion_names(file.path.name) or companion_names("matrix.mtx")
        raise SeqassetsError(
            f"{file.name} is in Matrix Market format, which does not name its {role}. Put "
            f"{names[role][0]} beside it, in a folder as Cell Ranger writes it, or set path: in "
            f"{request.place} to Cell Ranger's .h5."
        )
    return file.companions[role]


def _read_list(file: SourceFile, names: list[str]) -> dict[str, pa.StringArray]:
    """A file without a header, as those of the columns `names` that any of its lines has."""
    with open_text(file) as stream:
        lines = pa.concat_arrays([block.filled_lines()[0] for block in stream.blocks()])
    fields = pc.split_pattern(lines, "\t")
    width = pc.max(pc.list_value_length(fields)).as_py() or 1
    return {
        # R writes quotes around each name.
        name: pc.utf8_trim(
            pc.list_slice(fields, n, n + 1, return_fixed_size_list=True).values, ' "\n'
        )
        for n, name in enumerate(names[:width])
    }


def _data_lines(stream: TextStream) -> Iterator[Lines]:
    """The lines that are neither blank nor comments, in blocks that are not empty."""
    for block in stream.blocks():
        lines = pc.ascii_trim_whitespace(block.lines())
        kept = mask(pc.not_equal(lines, "")) & ~mask(pc.starts_with(lines, "%"))
        if kept.any():
            yield lines if kept.all() else lines.filter(kept), block.line + np.flatnonzero(kept)


def _entries(
    name: str, blocks: Iterator[Lines], height: int, width: int, count: int
) -> Iterator[Triples]:
    """A broken entry could be any cell's, so it is an error and not a record to set aside."""
    found = 0
    for lines, numbers in blocks:
        if (triples := _parse(lines, height, width)) is None:
            while len(lines) > 1:
                half = len(lines) // 2
                is_sound = _parse(lines[:half], height, width) is not None
                part = slice(half, None) if is_sound else slice(half)
                lines, numbers = lines[part], numbers[part]
            raise SeqassetsError(
                f'{name}, line {numbers[0]}: "{lines[0].as_py()[:60]}" is not a row up to '
                f"{height:,}, a column up to {width:,} and a value. Copy it, or write it, again."
            )
        found += len(lines)
        yield triples
    if found != count:
        raise SeqassetsError(
            f"{name} says that it has {count:,} entries, and has {found:,}, so it is cut off or "
            "damaged. Copy it, or write it, again."
        )


def _parse(lines: pa.StringArray, height: int, width: int) -> Triples | None:
    """Rows and columns from 0, and values. None if any line is not an entry of the matrix."""
    words = pc.ascii_split_whitespace(lines)
    if (pc.list_value_length(words).to_numpy() == 3).all():
        with suppress(pa.ArrowInvalid):
            # R spells the column 100,000 as 1e+05.
            table = words.flatten().cast(pa.float64()).to_numpy().reshape(-1, 3)
            places = table[:, :2]
            if ((places >= 1) & (places <= [height, width]) & (places == np.rint(places))).all():
                rows, columns = places.T.astype(np.int64) - 1
                return rows, columns, table[:, 2]
    return None
