"""Sparing an import that is too slow to make without need."""

import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pyarrow


def keep_pyarrow_from_pandas() -> None:
    """Spare the 0.3 s and 50 MB of importing pandas, as pyarrow does for its first array.

    `pa.array` then takes a Series for a plain list, so no user's stage may run in this process.
    """
    import pyarrow as pa

    # With no finders nothing new can be imported, and pyarrow tries only once.
    finders, sys.meta_path = sys.meta_path, []
    try:
        pa.array([0])
    finally:
        sys.meta_path = finders


def import_pandas_if_needed(*types: "pyarrow.DataType") -> None:
    """Undo `keep_pyarrow_from_pandas` for times in nanoseconds, which only pandas can hold."""
    import pyarrow as pa

    if "[ns" in str(types):
        pa.nulls(0).to_pandas()
