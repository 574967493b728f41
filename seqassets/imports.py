"""Sparing an import that is too slow to make without need."""

import sys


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
