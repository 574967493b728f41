"""pyarrow imports pandas the first time it makes an array, which costs 0.3 s and 50 MB."""

import sys


class _NoPandas:
    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


def keep_pyarrow_from_pandas() -> None:
    """`to_pandas` still works, but `pa.array` takes a Series for a plain list until it is called.

    So this is only for a process in which no user's stage makes arrays.
    """
    import pyarrow as pa

    sys.meta_path.insert(0, refusal := _NoPandas())
    try:
        pa.array([0])
    finally:
        sys.meta_path.remove(refusal)
