import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq


def test_pyarrow_makes_arrays_without_pandas_which_still_works_when_asked_for():
    code = (
        "import sys, pyarrow as pa, seqassets.imports as i; i.keep_pyarrow_from_pandas()\n"
        "table = pa.table({'a': [1]}); print('pandas' in sys.modules, table.to_pandas().shape)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False (1, 1)\n"


def test_times_in_nanoseconds_can_be_shown_and_queried(lab):
    times = pa.array([1, 1_700_000_000_123_456_789], pa.timestamp("ns"))
    lists = pa.ListArray.from_arrays([0, 1, 2], times)
    pq.write_table(pa.table({"time": times, "all": lists}), lab.folder / "a.parquet")
    lab.define({"path": "a.parquet", "types": {"all": "string"}}).run("plan")
    lab.build()
    assert "22:13:20.123456789" in lab.run("show", "p/raw").stdout
    (row,) = lab.json("sql", "select make_timestamp_ns(1) as time")
    assert row["time"].endswith("00:00:00.000000001")
