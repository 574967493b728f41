import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from seqassets.store.shards.parts import PartFile
from seqassets.store.versions import Versions
from seqassets_tests.lab import Lab, numbered, wait_until

INDEXED_TABLES = ("assets", "versions", "shards", "lineage", "sources", "rejects")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("sql"))
    lab.write("my_stages.py", (Path(__file__).parents[1] / "my_stages.py").read_text())
    lab.write("a.csv", numbered(20) + "20,\n21,word3\nbad,line,here\n")
    lab.define(
        {"path": "a.csv", "shard_rows": 8},
        unique={"use": "dedupe", "column": "text"},
        subset={"use": "shuffle", "seed": 0, "splits": {"train": 11, "test": 4}},
        letters={"use": "my_stages:Letters"},
        rare={"use": "my_stages:Rarity", "letters": "letters"},
        table={"use": "my_stages:Join", "size": 2},
    )
    lab.project.build()
    return lab


def rows(lab, query):
    return [tuple(row.values()) for row in lab.project.sql(query).to_pylist()]


def test_an_asset_s_rows_are_a_table_with_their_split(built):
    splits = built.asset("table").splits
    expected = [(text, split) for split in splits for text in built.column("table", "text", split)]
    assert rows(built, "select * from p.table") == expected
    assert rows(built, "select count(*) from p.raw join p.subset using (id)") == [(15,)]


def test_every_input_row_is_used_set_aside_or_unselected(built):
    counted = rows(built, "select asset, input_rows, used, set_aside, unselected from assets")
    assert {asset: numbers for asset, *numbers in counted} == {
        "p/raw": [23, 22, 1, 0],
        "p/unique": [22, 20, 2, 0],
        "p/subset": [20, 15, 0, 5],
        "p/letters": [15, 11, 0, 4],
        "p/rare": [15, 15, 0, 0],
        "p/table": [15, 12, 3, 0],  # Its input's parts have 5, 5, 1 and 4 rows.
    }
    row_by_row = """
        select asset, count(distinct (input_split, input_row)), count_if(fate = 'used')::int,
            count_if(fate = 'set_aside')::int, count_if(fate = 'unselected')::int
        from origins group by all
    """
    assert set(rows(built, row_by_row)) == {entry for entry in counted if entry[0] != "p/raw"}
    links = "select input_row from origins where asset = 'p/subset' and split = 'test' order by row"
    assert [str(row) for (row,) in rows(built, links)] == built.column("subset", "id", "test")


def test_the_catalog(built):
    assert rows(
        built, "select asset, file, line, reason from rejects where line > 21 order by line"
    ) == [
        ("p/unique", "a.csv", 22, "empty"),
        ("p/unique", "a.csv", 23, "duplicate"),
        ("p/raw", "a.csv", 24, "malformed"),
    ]
    size = (built.folder / "a.csv").stat().st_size
    assert rows(built, "select file, bytes, rows, set_aside from sources") == [
        ("a.csv", size, 22, 1)
    ]
    assert rows(built, "select rows, set_aside from shards where asset = 'p/unique'") == [
        (8, 0),
        (8, 0),
        (4, 2),
    ]
    inputs = (
        "select input_asset, input_shard from lineage where shard = 2 and asset = '{}' order by all"
    )
    assert rows(built, inputs.format("p/subset")) == [("p/unique", n) for n in range(3)]
    assert rows(built, inputs.format("p/rare")) == [("p/letters", 0), ("p/subset", 2)]
    assert rows(built, "select count(distinct run_id), sum(built), max(status) from runs") == [
        (1, 16, "done")
    ]
    settings = "select settings->>'seed', current from versions where asset = 'p/subset'"
    assert rows(built, settings) == [("0", True)]


def test_only_the_tables_that_a_query_names_are_read(built, monkeypatch):
    read, batches = [], PartFile.batches

    def logged(file, *arguments, **options):
        read.append(file)
        return batches(file, *arguments, **options)

    monkeypatch.setattr(PartFile, "batches", logged)
    assert rows(built, "select count(*) from p.unique, assets") == [(20 * 6,)]
    assert len(read) == 3


def test_the_command_prints_json_or_a_table(built):
    query = "select sum(rows) n, min(created) < now() past, 1 n from assets where input is null"
    assert built.json("sql", query) == [{"n": 22, "past": True, "n_1": 1}]
    assert re.search(r"p/raw .* source", built.run("sql", "from assets").stdout)


@pytest.mark.parametrize(
    ("query", "status", "message"),
    [
        ("selec 1", 2, "syntax error"),
        ("select nothing from p.raw", 2, '"nothing" not found'),
        ("from p.subst", 2, 'Did you mean "p.subset"'),
        ("from p.letters", 2, "holds files"),
        ("select text::int from p.raw", 1, "Could not convert"),
    ],
)
def test_bad_sql_gets_one_line(built, query, status, message):
    said = built.run("sql", query, status=status).stderr.splitlines()
    (line,) = (line for line in said if not line.endswith(" so far"))
    assert message in line


def test_an_asset_that_is_not_built_gets_one_line(lab):
    lab.define("a.csv")
    assert rows(lab, "from rejects") == rows(lab, "from origins") == rows(lab, "from lineage") == []
    said = lab.run("sql", "from p.raw", status=1).stderr.splitlines()
    (line,) = (line for line in said if not line.endswith(" so far"))
    assert line == "Error: p/raw has not been built. Run: seqassets build p/raw"


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_the_documented_nearest_neighbour_query(lab, dtype):
    vectors = np.random.default_rng(0).normal(size=(50, 8)).astype(dtype)
    column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), 8)
    table = pa.table({"smiles": ["C" * n + "O" for n in range(50)], "embedding": column})
    pq.write_table(table, lab.folder / "a.parquet")
    lab.define({"path": "a.parquet", "shard_rows": 20}).build()
    page = (Path(__file__).parents[2] / "docs/sql.md").read_text()
    (query,) = [block for block in re.findall(r"```sql\n(.*?)```", page, re.S) if "cosine" in block]
    unit = vectors.astype(float) / np.linalg.norm(vectors.astype(float), axis=1, keepdims=True)
    expected = ["C" * n + "O" for n in np.argsort(-unit @ unit[2])[:10]]
    assert [row[0] for row in rows(lab, query.replace("zinc.embeddings", "p.raw"))] == expected


READER = """
import json, pathlib, sys, seqassets

query = "select count(*), (select rows from assets where asset = 'p/gate') from p.gate"
held = seqassets.open("store").connect() if sys.argv[1] == "holding" else None
seen, is_last = set(), False
while not is_last:
    is_last = pathlib.Path("finished").exists()
    seen.add((held or seqassets.open("store").connect()).sql(query).fetchall()[0])
    pathlib.Path(sys.argv[1]).touch()
assert not {"dagster", "transformers", "torch"} & set(sys.modules)
print(json.dumps(sorted(seen)))
"""


def test_readers_in_other_processes_neither_block_a_build_nor_see_half_of_it(lab, own_stages):
    lab.write("a.csv", numbered(10))
    gate = {"use": "my_stages:Gate", "at": "25", "shut": str(lab.write("shut", "wait"))}
    lab.define({"path": "a.csv", "shard_rows": 4}, gate=gate).build()
    marks = [lab.folder / name for name in ("holding", "asking")]
    readers = [
        subprocess.Popen(
            [sys.executable, "-c", READER, mark.name], cwd=lab.folder, stdout=subprocess.PIPE
        )
        for mark in marks
    ]
    try:
        wait_until(lambda: all(mark.exists() for mark in marks))
        lab.write("a.csv", numbered(30))
        build = lab.start("build")
        wait_until((lab.folder / "shut.pid").exists)
        for mark in marks * 2:
            mark.unlink()
            wait_until(mark.exists)
        (lab.folder / "shut").unlink()
        assert build.wait(120) == 0
    finally:
        lab.write("finished", "")
    seen = [json.loads(reader.communicate(timeout=120)[0]) for reader in readers]
    assert seen == [[[10, 10]], [[10, 10], [30, 30]]]


def test_opening_an_asset_imports_nothing_heavy(lab, tiny_model):
    lab.write("a.csv", numbered(3))
    lab.define("a.csv", ids={"use": "tokenize", "column": "text", "tokenizer": tiny_model("bert")})
    lab.build()
    script = """if True:
        import sys, seqassets
        asset = seqassets.open().asset("p/ids")
        assert len(asset.arrow()) == 3
        assert not {"dagster", "transformers", "torch"} & set(sys.modules)
        assert len(list(asset.loader(batch_size=1))) == 3
        assert not {"dagster", "transformers"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", script], cwd=lab.folder, check=True)


def test_catalog_queries_parse_no_list_of_shards(built, monkeypatch):
    queries = [f"from {table} order by all" for table in INDEXED_TABLES]
    expected = [rows(built, query) for query in queries]
    assert all(expected)
    monkeypatch.setattr(Versions, "get", None)
    assert [rows(built, query) for query in queries] == expected


@pytest.mark.parametrize("harm", [Path.unlink, lambda path: path.write_bytes(b"{")])
def test_a_lost_or_damaged_index_is_made_again(built, harm):
    queries = [f"from {table} order by all" for table in INDEXED_TABLES]
    expected = [rows(built, query) for query in queries]
    files = list(built.project._store.local_cache("versions").glob("p/*/*/*.*"))
    assert {"summary.json", "shards.arrow", "rejects.arrow"} <= {path.name for path in files}
    for path in files:
        harm(path)
    assert [rows(built, query) for query in queries] == expected


@pytest.mark.usefixtures("either_store")
def test_a_user_s_column_named_like_ours_keeps_its_name(lab):
    lab.write("a.csv", "_Split,text\nmine,x\n")
    lab.define("a.csv").build()
    found = lab.project.sql("select _split as theirs, __split as ours from p.raw")
    assert found.to_pylist() == [{"theirs": "mine", "ours": "train"}]
