"""Files in, Arrow batches out. Each name loads on first use, so that importing this is quick."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from seqassets.sources.chunk import Chunk, Skipped
    from seqassets.sources.files import (
        SourceFile,
        default_shard_rows,
        may_be_read_in_place,
        one_row_a_file,
    )
    from seqassets.sources.finding import find_files
    from seqassets.sources.reading import columns_in_place, read_file
    from seqassets.sources.schemas import conform, widen
else:
    _MODULES = {
        "Chunk": "chunk",
        "Skipped": "chunk",
        "SourceFile": "files",
        "columns_in_place": "reading",
        "conform": "schemas",
        "default_shard_rows": "files",
        "find_files": "finding",
        "may_be_read_in_place": "files",
        "one_row_a_file": "files",
        "read_file": "reading",
        "widen": "schemas",
    }

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


__all__ = [
    "Chunk",
    "Skipped",
    "SourceFile",
    "columns_in_place",
    "conform",
    "default_shard_rows",
    "find_files",
    "may_be_read_in_place",
    "one_row_a_file",
    "read_file",
    "widen",
]
