"""The file and line of the first record behind each of a few rows.

`Lineage.sources` reads a source file's whole ledger. This reads only the row groups that it needs.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqassets.columns.ranges import Numbers, grouped
from seqassets.store.layout import Store
from seqassets.store.lineage.lineage import Lineage, Links
from seqassets.store.records import Reading
from seqassets.store.versions import lines_file

Place = tuple[str, int]


def places_of_inputs(lineage: Lineage, links: Links) -> dict[int, Place]:
    """By each link's `asked`."""
    found: dict[int, Place] = {}
    for parent, here in grouped(links.parent):
        places = places_of(lineage.parents[parent], links.position[here])
        found |= {int(links.asked[here][index]): place for index, place in places.items()}
    return found


def places_of(lineage: Lineage, positions: Numbers) -> dict[int, Place]:
    """By index into `positions`."""
    if lineage.parents:
        links = lineage.step_back(positions)
        firsts = np.unique(links.asked, return_index=True)[1]
        return places_of_inputs(lineage, Links(*(numbers[firsts] for numbers in links)))
    readings = lineage.version.readings
    found: dict[int, Place] = {}
    splits, rows = lineage.positions.as_rows(positions)
    wanted: dict[tuple[int, str], dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index, (split, row) in enumerate(zip(splits.to_pylist(), rows.tolist(), strict=True)):
        starts = np.cumsum([0, *(reading.rows.get(split, 0) for reading in readings)])
        number = int(np.searchsorted(starts, row, "right")) - 1
        wanted[number, split][row - int(starts[number])].append(index)
    for (number, split), indices in wanted.items():
        for group in row_groups(lineage.store, readings[number], "row", indices):
            matches = pc.is_in(group["row"], pa.array(list(indices), pa.int64()))
            for entry in group.filter(matches).to_pylist():
                if entry["split"] == split:
                    place = readings[number].files[entry["file"]], entry["line"]
                    found |= dict.fromkeys(indices.pop(entry["row"], []), place)
    return found


def row_groups(
    store: Store, reading: Reading, column: str, values: Iterable[Any]
) -> Iterator[pa.Table]:
    """Those row groups of a reading's ledger whose statistics allow one of these values."""
    import pyarrow.parquet as pq

    with pq.ParquetFile(lines_file(store, reading)) as file:
        place = file.schema_arrow.get_field_index(column)
        for number in range(file.num_row_groups):
            known = file.metadata.row_group(number).column(place).statistics
            if known.has_min_max and any(known.min <= value <= known.max for value in values):
                yield file.read_row_group(number, use_threads=False)
