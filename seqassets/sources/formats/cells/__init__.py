"""Single-cell count matrices in h5ad, loom and Cell Ranger's files and folders. A row is a cell."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from types import ModuleType
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqassets.columns.cells import (
    COUNT_COLUMNS,
    FILTER_PASS,
    GENE_COUNTS,
    GENE_LIST,
    GENE_POSITIONS,
    SYMBOL_LIST,
)
from seqassets.columns.tokens import unflatten
from seqassets.errors import SeqassetsError, import_extra
from seqassets.sources.chunk import Chunk
from seqassets.sources.files.opening import MATRIX_MARKET, Decompressed, open_file, unpacked_copy
from seqassets.sources.files.source_file import SourceFile
from seqassets.sources.files.stamps import stamp
from seqassets.sources.formats import HDF5_MAGIC, suffix_of
from seqassets.sources.formats.cells.layouts import Layout, layout_of
from seqassets.sources.formats.cells.matrices import Block
from seqassets.sources.formats.cells.matrix_market import open_matrix_market
from seqassets.sources.formats.cells.tables import Attribute
from seqassets.sources.request import Request
from seqassets.store.name_lists import name_list_key

_PASSING = pa.array(["1", "1.0", "true"])


def read(request: Request) -> Iterator[Chunk]:
    file, size = request.file, stamp(request.file).size
    with open_file(file) as handle:
        head = Decompressed(file, handle).read(len(MATRIX_MARKET))
        if head.startswith(HDF5_MAGIC):
            with _open_hdf5(file, handle) as root:
                yield from _chunks(layout_of(root, request), size)
            return
    if head != MATRIX_MARKET and suffix_of(file.path) != ".mtx":
        raise SeqassetsError(
            f"{file.name} is not an HDF5 file. Set path: in {request.place} to an .h5ad or .loom "
            "file, or to Cell Ranger's .h5 or matrix folder."
        )
    with open_matrix_market(request) as layout:
        yield from _chunks(layout, size)


@contextmanager
def _open_hdf5(file: SourceFile, handle: BinaryIO) -> Iterator[Any]:
    h5py = import_extra("h5py", "cells")
    # Importing it teaches HDF5 zstd, Blosc, LZ4 and the other common compression filters.
    import_extra("hdf5plugin", "cells")
    content = Decompressed(file, handle)
    # h5py reads under a lock that a download's thread may need to free garbage, and both hang.
    copied = unpacked_copy(file, content) if file.remote or content.is_compressed else None
    try:
        # Without a lock, so that a file that a notebook has open, or one on NFS, can be read.
        with (
            copied or nullcontext(handle) as disk,
            h5py.File(disk.name, "r", locking=False) as root,
        ):
            try:
                yield root
            except OSError:
                _require_filters(h5py, root, file)
                raise
    except (OSError, KeyError, ValueError, IndexError, RuntimeError) as error:
        cause = str(error).strip("'\"")
        raise SeqassetsError(
            f"{file.name} is cut off or damaged ({cause}). Copy it, or write it, again."
        ) from error


def _require_filters(h5py: ModuleType, root: Any, file: SourceFile) -> None:
    """HDF5's own error for a filter that it lacks does not tell that from a damaged file."""

    def check(name: str, node: Any) -> None:
        if not isinstance(node, h5py.Dataset):
            return
        creation = node.id.get_create_plist()
        for number, *_ in map(creation.get_filter, range(creation.get_nfilters())):
            if not h5py.h5z.filter_avail(number):
                raise SeqassetsError(
                    f"{file.name} stores {name} through HDF5 filter {number}, which neither h5py "
                    "nor hdf5plugin has. Write it again with gzip or zstd, or set "
                    "HDF5_PLUGIN_PATH to the folder of that filter's plugin."
                )

    root.visititems(check)


def _chunks(layout: Layout, size: int) -> Iterator[Chunk]:
    attributes, warnings = _clear_of_count_columns(layout.attributes), layout.warnings
    ids, symbols, is_gene, _ = layout.genes
    key, symbols_key = name_list_key(ids), name_list_key(symbols)
    name_lists, start = {key: ids, symbols_key: symbols}, 0
    for block in layout.matrix.blocks():
        stop = start + len(block.offsets) - 1
        columns = {name: read(start, stop) for name, read in attributes.items()}
        if FILTER_PASS in columns:
            spelled = pc.utf8_lower(columns[FILTER_PASS].cast(pa.string()))
            columns[FILTER_PASS] = pc.is_in(spelled, _PASSING)
        if not is_gene.all():
            block = _only(block, is_gene[block.genes])
        columns[SYMBOL_LIST] = pa.repeat(symbols_key, stop - start)
        columns[GENE_LIST] = pa.repeat(key, stop - start)
        columns[GENE_POSITIONS] = unflatten(block.genes, block.offsets)
        columns[GENE_COUNTS] = pa.ListArray.from_arrays(
            block.offsets.astype(np.int32), block.values
        )
        yield Chunk(
            pa.record_batch(columns),
            np.arange(start + 1, stop + 1),
            warnings=warnings,
            position=size * stop // layout.matrix.cells,
            name_lists=name_lists,
        )
        name_lists, warnings, start = {}, [], stop


def _clear_of_count_columns(attributes: dict[str, Attribute]) -> dict[str, Attribute]:
    def free(name: str) -> str:
        renamed = name
        while renamed in (SYMBOL_LIST, *COUNT_COLUMNS) or (
            renamed != name and renamed in attributes
        ):
            renamed = f"obs_{renamed}"
        return renamed

    return {free(name): read for name, read in attributes.items()}


def _only(block: Block, wanted: Any) -> Block:
    kept = np.flatnonzero(wanted)
    return Block(np.searchsorted(kept, block.offsets), block.genes[kept], block.values[kept])
