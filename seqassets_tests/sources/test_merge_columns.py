import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from seqassets import SeqassetsError

OLD, NEW = [{"id": "1", "text": "a"}], [{"lang": "en", "id": "2"}]
MERGED = [{"id": "1", "text": "a", "lang": None}, {"id": "2", "text": None, "lang": "en"}]


def write(lab, name, rows):
    path = lab.write(name, "")
    if name.endswith(".csv"):
        path.write_text("".join(",".join(row) + "\n" for row in (rows[0], rows[0].values())))
    elif name.endswith(".parquet"):
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif name.endswith(".arrow"):
        with pa.ipc.new_stream(path, (table := pa.Table.from_pylist(rows)).schema) as writer:
            writer.write_table(table)
    else:
        lab.write_rows(name, rows)


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "arrow"])
def test_a_column_that_a_file_lacks_is_null_in_its_rows(lab, suffix):
    write(lab, f"data/1.{suffix}", OLD)
    write(lab, f"data/2.{suffix}", NEW)
    source = {"path": "data/", "merge_columns": True}
    lab.define(source).build()
    assert lab.rows("p/raw") == MERGED
    lab.define(
        {**source, "columns": {"language": "lang", "id": "id"}, "types": {"id": "int64"}}
    ).build()
    assert lab.rows("p/raw") == [{"language": None, "id": 1}, {"language": "en", "id": 2}]
    with pytest.raises(SeqassetsError, match='"lnag"'):
        lab.define({**source, "columns": ["id", "lnag"]}).build()
    with pytest.raises(SeqassetsError, match=r'"lnag"\. Set types:'):
        lab.define({**source, "types": {"lnag": "int64"}}).build()


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_without_it_the_error_names_it(lab, suffix):
    write(lab, f"data/1.{suffix}", OLD)
    write(lab, f"data/2.{suffix}", NEW)
    with pytest.raises(SeqassetsError, match="merge_columns: true"):
        lab.define("data/").build()


def test_a_new_file_with_a_new_column_widens_the_rows_that_were_there(lab):
    write(lab, "data/1.csv", OLD)
    lab.define({"path": "data/", "merge_columns": True}).build()
    write(lab, "data/2.csv", NEW)
    lab.build()
    assert lab.rows("p/raw") == MERGED
