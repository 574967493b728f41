import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from seqassets.columns.tokens import TokenInfo
from seqassets_tests.lab import Lab

ROWS = 103


def ids_of(row):
    """Each row's ids tell which row it is."""
    return [row + 1] * (1 + row * 7 % 13)


def write_rows(lab, count=ROWS, pad_id=0):
    rows = range(count)
    table = pa.table(
        {
            "name": [f"row {n}" for n in rows],
            "score": pa.array([n / 2 if n else None for n in rows], pa.float32()),
            "even": [n % 2 == 0 for n in rows],
            "labels": [ids_of(n) for n in rows],
            "vector": pa.array([[n, -n] for n in rows], pa.list_(pa.float32(), 2)),
        }
    )
    field = TokenInfo(None, 999, pad_id).field("input_ids", pa.list_(pa.int16()))
    pq.write_table(
        table.append_column(field, table["labels"].cast(field.type)), lab.folder / "a.parquet"
    )
    lab.define({"path": "a.parquet", "shard_rows": 25}).build()
    return lab.asset("raw")


@pytest.fixture(scope="session")
def asset(tmp_path_factory):
    return write_rows(Lab(tmp_path_factory.mktemp("rows")))


def rows_in(batch):
    return (batch["input_ids"].max(1).values - 1).tolist()
