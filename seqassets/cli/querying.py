"""The commands `sql`, `search` and `trace`."""

from collections import defaultdict
from itertools import chain, islice
from typing import Annotated, Any

import typer

from seqassets.cli.options import (
    DEFAULT_FILE,
    AssetName,
    File,
    Json,
    VersionId,
    open_project,
    position_option,
)
from seqassets.cli.output import (
    print_json,
    print_json_list,
    print_line,
    print_table,
    stray_output_diverted,
)
from seqassets.errors import UsageError
from seqassets.wording import abridged, consecutive_ranges, counted, spans

_SHOWN_ROWS = 1000
# One packed or aggregated row may have a million lines behind it.
_TRACED_GROUPS, _TRACED_RANGES = 5, 10


def sql(
    query: Annotated[str, typer.Argument(help="In DuckDB's SQL. Try: from assets")],
    file: File = DEFAULT_FILE,
    json: Json = False,
) -> None:
    """Query the catalog, and each asset's rows as PIPELINE.STAGE."""
    from seqassets.catalog.connection import stream_query
    from seqassets.catalog.query_outputs import written_paths
    from seqassets.graph.protected_files import refuse_overwriting

    project = open_project(file)
    graph, store = project._graph, project._store
    refuse_overwriting(graph, store, written_paths(query))
    batches = stream_query(store, query, project._defined_assets(), project._concealed)
    # A query may give two columns one name, and a JSON object can hold only one of them.
    names = next(batches).schema.names
    names = [f"{n}_{names[:i].count(n)}" if n in names[:i] else n for i, n in enumerate(names)]
    batches = (batch.rename_columns(names) for batch in batches if len(batch))
    if json:
        print_json_list(batch.to_pylist(maps_as_pydicts="lossy") for batch in batches)
        return
    shown, count = [], 0
    for batch in batches:
        for row in batch[: max(0, _SHOWN_ROWS - count)].to_pylist(maps_as_pydicts="lossy"):
            shown.append([v if type(v) is int else abridged(v) for v in row.values()])
        count += len(batch)
    print_table(names, shown)
    if count > _SHOWN_ROWS:
        print_line(f"The first {_SHOWN_ROWS:,} of {counted(count, 'row')}. --json gives all.")


def search(
    name: AssetName,
    text: Annotated[str | None, typer.Argument(help="Or a SMILES, for fingerprints.")] = None,
    k: Annotated[int, typer.Option("-k", min=1, help="How many rows to give.")] = 5,
    row: Annotated[int | None, position_option("Take this row as the query.")] = None,
    split: Annotated[
        str | None, typer.Option(help="The split to search. By default, train.")
    ] = None,
    row_split: Annotated[str | None, typer.Option(help="The split of --row, if another.")] = None,
    column: Annotated[str | None, typer.Option(help="The vectors, if there are several.")] = None,
    prompt: Annotated[str | None, typer.Option(help="A prefix in place of the model's.")] = None,
    version: VersionId = None,
    file: File = DEFAULT_FILE,
    json: Json = False,
) -> None:
    """Find the rows that are nearest to a text, a molecule or another row."""
    import numpy as np

    from seqassets.columns.tokens import is_list
    from seqassets.search.nearest import searched_field, values_at

    if (text is None) == (row is None) or (row_split and row is None):
        raise UsageError("Give either a text to search for, or --row with any --row-split.")
    asset = open_project(file).asset(name, version=version)
    snapshot = asset._snapshot
    split = split or (asset.splits[0] if len(asset.splits) == 1 else "train")
    snapshot.files_of(split)
    assert snapshot.schema
    column, query = searched_field(snapshot, column).name, text
    if row is not None:
        query = values_at(snapshot, row_split or split, np.array([row]), [column])[0][0].as_py()
        if not query:
            raise UsageError(f'Row {row:,} has nothing in "{column}". Choose another.')
    with stray_output_diverted():
        found = asset.search(query, k, split, column=column, prompt=prompt)
    shown = [f.name for f in snapshot.schema if f.name != column and (json or not is_list(f.type))]
    rows = (
        values_at(snapshot, split, found["row"].to_numpy(), shown).to_pylist(
            maps_as_pydicts="lossy"
        )
        if shown
        else [{}] * len(found)
    )
    hits = [hit | {"values": own} for hit, own in zip(found.to_pylist(), rows, strict=True)]
    if json:
        print_json({"asset": name, "split": split, "column": column, "rows": hits})
        return
    lines = [[h["row"], f"{h['score']:.3f}", *map(abridged, h["values"].values())] for h in hits]
    print_table(["row", "score", *shown], lines)


def trace(
    name: Annotated[
        str, typer.Argument(metavar="ASSET|PIPELINE", help="An asset with --row, else a pipeline.")
    ],
    row: Annotated[int | None, position_option("A row of the asset, counted from 0.")] = None,
    split: Annotated[str | None, typer.Option(help="The row's split. By default, train.")] = None,
    version: VersionId = None,
    source: Annotated[str | None, typer.Option("--file", help="A file of the source.")] = None,
    line: Annotated[int | None, position_option("A line of it, counted from 1.")] = None,
    file: File = DEFAULT_FILE,
    json: Json = False,
) -> None:
    """Follow a row back to its source lines, or a line on to its rows or to why it was dropped."""
    project = open_project(file)
    report = project.trace(name, row=row, split=split, version=version, file=source, line=line)
    if json:
        print_json(report)
    elif "sources" in report:
        steps = [(step["asset"], _grouped(step["rows"], "split", "row")) for step in report["path"]]
        print_table(["", ""], [*steps, ("source", _grouped(report["sources"], "file", "line"))])
    else:
        print_line(f"{report['file']}, line {report['line']}")
        fates = [(f"  {asset}", _fate(found)) for asset, found in report["assets"].items()]
        stale = [
            (f"  {asset}", "built from an earlier state of the source") for asset in report["stale"]
        ]
        print_table(["", ""], fates + stale)


def _grouped(places: list[dict[str, Any]], owner: str, unit: str) -> str:
    """As in `train, rows 3-5; test, row 9`."""
    groups = defaultdict(list)
    for place in places:
        groups[place[owner]].append(place[unit])
    said, shown = [], 0
    for key, found in islice(groups.items(), _TRACED_GROUPS):
        numbers = list(chain(*consecutive_ranges(found)[:_TRACED_RANGES]))
        said.append(f"{key}, {unit}{'s' * (len(found) > 1)} {spans(numbers)}")
        shown += len(numbers)
    return "; ".join([*said, *_the_rest(len(places) - shown, unit)])


def _the_rest(count: int, noun: str) -> list[str]:
    return [f"and {counted(count, f'more {noun}')} (--json gives all)"] if count > 0 else []


def _fate(found: dict[str, Any]) -> str:
    said = [_grouped(found["rows"], "split", "row")] if found["rows"] else []
    for drop in found["set_aside"][:_TRACED_GROUPS]:
        value = f": {abridged(drop['value'])}" if drop["value"] else ""
        said.append(f"set aside as {drop['reason']}{value}")
    said += _the_rest(len(found["set_aside"]) - _TRACED_GROUPS, "dropped row")
    return "; ".join(said) or found["fate"] or "not reached"
