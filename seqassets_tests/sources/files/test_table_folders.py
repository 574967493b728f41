"""Delta tables as deltalake writes and reads them, and the folders of Hudi and Iceberg tables."""

import json
import struct
import sys
import uuid
import zlib

import deltalake
import pyarrow as pa
import pytest

from seqassets import SeqassetsError

ROWS = pa.table(
    {
        "n": [0, 1, 2, 3],
        "site": ["a: b", "a: b", None, "c"],
        "who": [[{"name": f"p{n}", "age": n}] for n in range(4)],
    }
)


@pytest.fixture
def table(tmp_path):
    return tmp_path / "written"


def upload(place, table):
    for path in table.rglob("*"):
        if path.is_file():
            place.write(f"lake/t/{path.relative_to(table)}", path.read_bytes())


def rows(columns):
    return sorted(pa.table(columns).to_pylist(), key=lambda row: row["n"])


def actions(table, kind):
    lines = [line for log in sorted(table.glob("_delta_log/*.json")) for line in log.open()]
    return [action[kind] for action in map(json.loads, lines) if kind in action]


def commit(table, *actions):
    version = len(list(table.glob("_delta_log/*.json")))
    (table / f"_delta_log/{version:020}.json").write_text("\n".join(map(json.dumps, actions)))


def test_a_delta_table_gives_its_latest_version_also_from_a_checkpoint(place, table):
    deltalake.write_deltalake(table, ROWS.slice(2), partition_by=["site"])
    deltalake.write_deltalake(table, ROWS, mode="overwrite")
    deltalake.DeltaTable(table).create_checkpoint()
    (table / f"_delta_log/{0:020}.json").unlink()
    deltalake.DeltaTable(table).delete("n = 0")
    upload(place, table)
    for path in ("lake", "lake/t/**/*.parquet"):
        assert rows(place.build(path)) == ROWS.slice(1).to_pylist()
    assert place.build("lake/t/site=c", columns=["n"]) == {"n": [3]}
    assert not place.said("Passed over")


def test_renamed_dropped_and_added_columns_are_the_tables(disk, table):
    mapped = {"delta.columnMapping.mode": "name"}
    columns = ROWS.append_column("secret", ROWS["n"])
    deltalake.write_deltalake(table, columns, partition_by=["site"], configuration=mapped)
    upload(disk, table)
    assert rows(disk.build("lake/t")) == columns.to_pylist()
    (about,) = actions(table, "metaData")
    schema = json.loads(about["schemaString"].replace('"name":"age"', '"name":"years"'))
    new = {"delta.columnMapping.id": 99, "delta.columnMapping.physicalName": "col-new"}
    schema["fields"][3] |= {"name": "later", "metadata": new}
    about["configuration"]["delta.columnMapping.maxColumnId"] = "99"
    commit(table, {"metaData": about | {"schemaString": json.dumps(schema)}})
    upload(disk, table)
    expected = pa.table(deltalake.DeltaTable(table).scan())
    assert rows(disk.build("lake/t")) == rows(expected)
    assert rows(expected)[1] == {
        "n": 1,
        "site": "a: b",
        "who": [{"name": "p1", "years": 1}],
        "later": None,
    }
    assert disk.build("lake/t", columns=["later"]) == {"later": [None] * 4}


def deletion_vector(table, deleted):
    """Write the numbers as a file with one Roaring bitmap, and give the log's entry for it."""
    bitmap = struct.pack("<IQIIIHHI", 1681511377, 1, 0, 12346, 1, 0, len(deleted) - 1, 16)
    bitmap += struct.pack(f"<{len(deleted)}H", *deleted)
    framed = struct.pack(f">BI{len(bitmap)}sI", 1, len(bitmap), bitmap, zlib.crc32(bitmap))
    (table / f"deletion_vector_{uuid.UUID(int=len(deleted))}.bin").write_bytes(framed)
    # In Z85, a small number is spelled as in decimal.
    where = {"storageType": "u", "pathOrInlineDv": f"{len(deleted):020}", "offset": 1}
    return where | {"sizeInBytes": len(bitmap), "cardinality": len(deleted)}


def test_rows_that_a_deletion_vector_lists_are_gone(place, table):
    settings = {"delta.enableDeletionVectors": "true"}
    rows_of_one_site = ROWS.set_column(1, "site", pa.array(["a: 100%"] * 4))
    deltalake.write_deltalake(table, rows_of_one_site, partition_by="site", configuration=settings)
    (added,) = actions(table, "add")
    for deleted, left in ([1], [0, 2, 3]), ([1, 3], [0, 2]):
        removed, added = added, added | {"deletionVector": deletion_vector(table, deleted)}
        commit(table, {"remove": removed}, {"add": added})
        upload(place, table)
        assert place.build("lake/t")["n"] == left


def test_a_delta_table_that_is_incomplete_or_too_new_is_refused(disk, monkeypatch):
    table = disk.lab.folder / "t"
    deltalake.write_deltalake(table, ROWS, partition_by=["site"])
    first = table / f"_delta_log/{0:020}.json"
    before, _, after = first.read_text().partition(',"options":{}')
    assert after
    first.write_text(before + after)
    (lost,) = table.glob("site=c/*")
    lost.unlink()
    for path in ("t", "t/*", "t/*/*.parquet"):
        with pytest.raises(SeqassetsError, match=f"Delta table t.*site=c/{lost.name} is missing"):
            disk.build(path)
    assert disk.build("t/site=a*")["n"] == [0, 1]
    needs = {"readerFeatures": ["telepathy"], "writerFeatures": ["telepathy"]}
    commit(table, {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **needs}})
    with pytest.raises(SeqassetsError, match=r"Delta table t, which cannot be read.*telepathy"):
        disk.build("t/site=a*")
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(SeqassetsError, match=r"pip install.*\[delta\]"):
        disk.build("t")


def test_a_hudi_table_gives_the_newest_complete_file_of_each_group(place):
    archived, first, second, unfinished = (f"2025010{day}120000000" for day in range(1, 5))
    versions = [("a", archived), ("b", first), ("b", second), ("b", unfinished), ("c", unfinished)]
    place.put(*(f"t/eu/{group}-0_1-2-3_{instant}.parquet" for group, instant in versions))
    for name in (f"{first}.commit", f"timeline/{second}_{second}.commit", f"{unfinished}.inflight"):
        place.write(f"t/.hoodie/{name}", b"{}")
    for path in ("t", "t/eu/*.parquet"):
        assert place.build(path)["text"] == ["row0", "row2"]
    for kind, cause in ("replacecommit", "overwritten"), ("deltacommit", "merge-on-read"):
        place.write(f"t/.hoodie/{unfinished}.{kind}", b"{}")
        with pytest.raises(SeqassetsError, match=f"Hudi table t.*{cause}"):
            place.build("t")


def test_an_older_hudi_file_never_stands_in_for_a_missing_one(place):
    first, second = "20250101120000000", "20250102120000000"
    place.put(f"t/eu/a-0_1-2-3_{first}.parquet", f"t/us/b-0_1-2-3_{first}.parquet")
    written = {"eu": [{"path": f"eu/a-0_1-2-3_{second}.parquet"}]}
    place.write(f"t/.hoodie/{first}.commit", b"{}")
    commit = json.dumps({"partitionToWriteStats": written})
    place.write(f"t/.hoodie/{second}.commit", commit.encode())
    with pytest.raises(SeqassetsError, match=f"its file eu/a-0_1-2-3_{second}.parquet is missing"):
        place.build("t")
    assert place.build("t/us/*.parquet")["text"] == ["row1"]


def test_an_iceberg_table_is_read_only_if_all_of_its_files_are_current(place):
    def describe(version, files, deletions=0, schemas=1):
        summary = {"total-data-files": str(files), "total-delete-files": str(deletions)}
        snapshots = [{"snapshot-id": 7, "summary": summary}]
        about = {"current-snapshot-id": 7, "snapshots": snapshots, "schemas": [{}] * schemas}
        place.write(f"t/metadata/v{version}.metadata.json", json.dumps(about).encode())

    place.put("t/data/0.parquet", "t/data/1.parquet")
    describe(9, files=2)
    assert place.build("t")["text"] == ["row0", "row1"]
    for version, change, cause in [
        (10, {"files": 1}, "has 2 files, and its latest version 1"),
        (11, {"files": 2, "deletions": 1}, "marks rows as deleted"),
        (12, {"files": 2, "schemas": 2}, "columns have been changed"),
    ]:
        describe(version, **change)
        with pytest.raises(SeqassetsError, match=f"Iceberg table t.*{cause}"):
            place.build("t/data/*.parquet")
