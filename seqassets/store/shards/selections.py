"""Selections: which rows of an object a part has. Each is an Arrow file with one boolean column."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from seqassets.columns.ranges import Numbers
from seqassets.store.hashing import ColumnHash
from seqassets.store.layout import Store
from seqassets.store.objects import describe_file, read_object
from seqassets.store.records import StoredFile


class Selection(NamedTuple):
    places: Numbers
    """The numbers of the selected rows in the object, rising."""
    hashes: dict[str, ColumnHash]
    """Of the selected rows, by column. A later part with the same rows need not hash them."""


def read_selection(store: Store, file: StoredFile) -> Selection:
    table = pa.ipc.open_file(read_object(store, file)).read_all()
    places = np.flatnonzero(table["selected"].to_numpy())
    return Selection(places, json.loads(table.schema.metadata[b"hashes"]))


def write_selection(path: Path, selection: Selection, object_rows: int) -> StoredFile:
    mask = np.zeros(object_rows, np.bool_)
    mask[selection.places] = True
    table = pa.table({"selected": mask}, metadata={"hashes": json.dumps(selection.hashes)})
    with pa.ipc.new_file(str(path), table.schema) as file:
        file.write_table(table)
    return describe_file(path, path.name)
