"""Imports that are optional, or too slow to make without need."""

import importlib
import sys
from types import ModuleType

from seqassets.errors import SeqassetsError


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise SeqassetsError(
            f'This needs {module}, which is not installed. Run: pip install ".[{extra}]" '
            "in your clone of seqassets."
        ) from error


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
