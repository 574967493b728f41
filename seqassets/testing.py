"""Trying one stage on a few rows, with no project, no lasting store and no Dagster."""

import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import pyarrow as pa

from seqassets.engine.build import Build
from seqassets.engine.checks.accounting import NoRowsKept
from seqassets.engine.progress import Reporter
from seqassets.errors import UsageError
from seqassets.graph.operation import Compute
from seqassets.graph.stage_classes import resolve_use
from seqassets.project import define
from seqassets.stage_api.setting_types import Role, setting_notes
from seqassets.stage_api.stage import Stage
from seqassets.store.file_names import public_names
from seqassets.store.layout import Store
from seqassets.store.objects import read_object
from seqassets.store.records import Version
from seqassets.store.shards.rows import AssetFiles

__all__ = ["StageResult", "run_stage"]

Table: TypeAlias = pa.Table | pa.RecordBatch | Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class StageResult:
    """What a stage made of the rows."""

    rows: pa.Table
    """Those of all splits, end to end."""
    splits: dict[str, pa.Table]
    set_aside: dict[str, int]
    """By reason, how many rows."""
    counts: dict[str, int]
    files: dict[str, bytes]
    warnings: list[str]


def run_stage(stage: Any, rows: Table, /, **settings: Any) -> StageResult:
    """Run a stage's class, `per_row` function or name on the rows, as the split `train`.

    It goes through the real engine, so it fails where a build would. Give a setting that names
    another asset of rows as a table, or as a list of dicts.

    >>> run_stage("filter", [{"a": "CCO"}, {"a": "C"}], column="a", min_length=2).set_aside
    {'too_short': 1}
    """
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        pipelines: dict[str, Any] = {}
        kind = _stage_class(stage)
        roles = dict(setting_notes(kind, Role))
        for setting, value in settings.items():
            if roles.get(setting) is Role.OTHER:
                pipelines[f"given_{setting}"] = {
                    "source": _source(value, folder / f"{setting}.arrow")
                }
                settings[setting] = f"given_{setting}/raw"
            elif roles.get(setting) in (Role.FILE, Role.PRETRAINED) and Path(value).exists():
                settings[setting] = Path(value).absolute()
        stages = {"stage": {"use": stage, **settings}}
        pipelines["test"] = {"source": _source(rows, folder / "rows"), "stages": stages}
        graph = define(pipelines, folder)._require_graph()
        warnings: list[str] = []
        with Build(
            graph, Reporter(lambda line: None, warnings.append), compute=Compute(workers=1)
        ) as build:
            with suppress(NoRowsKept):
                build.run()
            version = build.result("test/stage").version
        assert version
        return _read(graph.store, version, warnings)


def _stage_class(stage: Any) -> type[Stage]:
    try:
        return resolve_use(stage, Path.cwd()).kind
    except ValueError as error:
        raise UsageError(str(error)) from error


def _source(rows: Table, path: Path) -> dict[str, Any]:
    if not len(rows):
        raise UsageError("Give at least one row.")
    is_arrow = isinstance(rows, pa.Table | pa.RecordBatch)
    table = pa.table(rows) if is_arrow else pa.Table.from_struct_array(pa.array(rows))
    with pa.ipc.new_stream(str(path), table.schema) as writer:
        writer.write_table(table)
    return {"path": path.name, "format": "arrow", "copy": True}


def _read(store: Store, version: Version, warnings: list[str]) -> StageResult:
    """The rows stay mapped after the store has gone."""
    files, schema = AssetFiles.of_version(store, version).files, version.row_schema or pa.schema([])
    splits = {
        split: pa.concat_tables(
            [schema.empty_table(), *(f.table() for f in files if f.part.split == split)]
        )
        for split in version.splits
    }
    own = {name: read_object(store, file) for name, _, file in public_names(version)}
    rows = pa.concat_tables([schema.empty_table(), *splits.values()])
    return StageResult(rows, splits, version.set_aside, version.counts, own, warnings)
