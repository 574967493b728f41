"""Parquet files, and the dataset card that tells `load_dataset` which split each belongs to."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from textwrap import indent

import pyarrow as pa
import yaml

from seqassets.columns.tokens import TokenInfo
from seqassets.stage_api import Batch


def write_parquet(batches: Iterable[Batch], schema: pa.Schema, path: Path) -> None:
    import pyarrow.parquet as pq

    with pq.ParquetWriter(path, schema, compression="zstd") as writer:
        for batch in batches:
            writer.write_batch(batch.rows.select(schema.names))


def write_card(splits: Sequence[str], schema: pa.Schema, path: Path, ending: str) -> None:
    """It gives no row counts, so that a change to one split leaves the others' shards alone.

    A split's name and `ending` make the pattern of its files.
    """
    files = [{"split": name.replace("-", "_"), "path": name + ending} for name in splits]
    header = {"configs": [{"config_name": "default", "data_files": files}]}
    columns = {
        field.name: {"type": str(field.type), **TokenInfo.of(field).known()} for field in schema
    }
    path.write_text(
        f"---\n{yaml.safe_dump(header, sort_keys=False)}---\n\n# Dataset card\n\n"
        "Exported by seqassets. Open this folder with `datasets.load_dataset`.\n\n"
        f"## Splits\n\n{', '.join(f'`{name}`' for name in splits)}\n\n## Columns\n\n"
        + indent(yaml.safe_dump(columns, sort_keys=False, allow_unicode=True), "    "),
        encoding="utf-8",
    )
