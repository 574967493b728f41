import pyarrow as pa
import pyarrow.parquet as pq


def test_times_in_nanoseconds_can_be_shown_and_queried(lab):
    times = pa.array([1, 1_700_000_000_123_456_789], pa.timestamp("ns"))
    lists = pa.ListArray.from_arrays([0, 1, 2], times)
    pq.write_table(pa.table({"time": times, "all": lists}), lab.folder / "a.parquet")
    lab.define({"path": "a.parquet", "types": {"all": "string"}}).run("plan")
    lab.build()
    assert "22:13:20.123456789" in lab.run("show", "p/raw").stdout
    (row,) = lab.json("sql", "select make_timestamp_ns(1) as time")
    assert row["time"].endswith("00:00:00.000000001")
