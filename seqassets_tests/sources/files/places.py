"""A folder of source files on a disk or a server."""

import json

import pyarrow as pa

from seqassets_tests.sources.formats.test_arrow import ipc
from seqassets_tests.sources.formats.test_parquet import parquet


def content(name, **columns):
    if name.endswith(".parquet"):
        return parquet(columns)
    if name.endswith(".arrow"):
        return ipc(pa.table(columns))
    rows = pa.table(columns).to_pylist()
    if name.endswith(".csv"):
        return "\n".join(",".join(row) for row in [columns, *map(dict.values, rows)]).encode()
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


class Place:
    """A folder on a disk or a server, and the project that reads it."""

    def __init__(self, lab, write, prefix="", options={}):  # noqa: B006
        self.lab, self.write, self.prefix, self.options = lab, write, prefix, options

    def put(self, *names):
        """Each file's one row says which of them it is."""
        for number, name in enumerate(names):
            self.write(name, content(name, text=[f"row{number}"]))

    def build(self, path, **settings):
        source = {"path": self._spelled(path), "storage_options": self.options}
        self.lab.said.clear()
        self.lab.define(source | settings).build()
        return self.lab.asset("raw").arrow(self.lab.version("raw").splits[0]).to_pydict()

    def said(self, words):
        return [line for line in self.lab.said if words in line]

    def _spelled(self, path):
        if isinstance(path, dict):
            return {split: self._spelled(inner) for split, inner in path.items()}
        return self.prefix + path if isinstance(path, str) else list(map(self._spelled, path))
