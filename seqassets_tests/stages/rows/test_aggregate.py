import numpy as np
import pyarrow as pa
import pytest

from seqassets import SeqassetsError
from seqassets.columns.numbering import features_of, with_features
from seqassets_tests.manual import blocks
from seqassets_tests.stages.rows.tables import lines_of, query, random_table, write_table

COLUMNS = {
    "rows": "count(*)",
    "middle": "median(x)",
    "mean": "avg(x)",
    "earliest": "first(word)",
    "kinds": "count(distinct word)",
    "ids": "list(id)",
    "twice": "2 * max(id) filter (id < 90)",
}


@pytest.mark.parametrize("by", [["kind"], ["kind", "n"]], ids=str)
def test_it_equals_duckdb_and_traces_to_every_line(lab, build_table, by):
    table = random_table(build_table.seed)
    build_table(table, keys={"use": "aggregate", "by": by, "columns": COLUMNS})
    named = ", ".join(f'{sql} as "{name}"' for name, sql in COLUMNS.items())
    has_key, keys = " or ".join(f"{name} is not null" for name in by), ", ".join(by)
    sql = f"select {keys}, {named} from t where {has_key} group by {keys} order by min(id)"
    wanted, rows = query(table, sql).to_pylist(), lab.rows("p/keys")
    assert repr(rows) == repr(wanted)
    largest = max(range(len(rows)), key=lambda row: rows[row]["rows"])
    for row in (0, largest, len(rows) - 1):
        assert lines_of(lab, "keys", row) == wanted[row]["ids"]
    assert lab.version("keys").set_aside == {"empty": len(table) - sum(r["rows"] for r in rows)}


def test_vectors_are_averaged_as_numpy_does(lab, build_table, monkeypatch):
    monkeypatch.setattr("seqassets.stages.rows.aggregate.BATCH_ROWS", 50)
    rng = np.random.default_rng(build_table.seed)
    keys = np.where(rng.random(400) < 0.5, 0, rng.integers(1, 60, 400))
    vectors, is_null = rng.normal(size=(400, 4)).astype(np.float16), rng.random(400) < 0.3
    fixed = pa.FixedSizeListArray.from_arrays(vectors.ravel(), 4, mask=pa.array(is_null))
    counts = [[int(n)] * (key % 3) for n, key in enumerate(keys)]
    columns = {"v": "avg(v)", "counts": 'mean("counts")'}
    table = pa.table({"k": keys, "v": fixed, "counts": counts})
    build_table(table, means={"use": "aggregate", "by": "k", "columns": columns})
    found = lab.asset("means").arrow()
    assert found.schema.types[1:] == [fixed.type, pa.list_(pa.float64())]
    assert found["k"].to_pylist() == list(dict.fromkeys(keys.tolist()))
    for row in found.to_pylist():
        own = vectors[(keys == row["k"]) & ~is_null].astype(np.float64)
        assert row["v"] == (own.mean(axis=0).astype(np.float16).tolist() if len(own) else None)
        assert row["counts"] == [np.flatnonzero(keys == row["k"]).mean()] * (row["k"] % 3)


def test_splits_stay_apart_and_columns_keep_their_meaning(lab):
    classes = {"label": {"names": ["no", "yes"], "_type": "ClassLabel"}}
    for split, keys, labels in (("train", [0.0, 1, -0.0, 0], [1, 1, 0, 0]), ("test", [0.0], [1])):
        table = pa.table({"x": keys, "label": labels})
        write_table(lab, table.cast(with_features(table.schema, classes)), f"{split}.arrow")
    columns = {"label": "mode(label)", "yes": "sum(label)", "share": "yes / count(*) + x"}
    stage = {"use": "aggregate", "by": "x", "columns": columns, "checks": {"leakage": "skip"}}
    lab.define("*.arrow", keys=stage).build()
    assert [list(row.values()) for row in lab.rows("p/keys")] == [[0, 0, 1, 1 / 3], [1, 1, 1, 2]]
    assert lab.column("keys", "label", "test") == [1]
    schema = lab.asset("keys").arrow("train").schema
    assert features_of(schema) == classes and schema.field("yes").type == pa.int64()


def test_equal_smiles_with_different_blocks_are_two_molecules(lab):
    lab.write_rows("a.jsonl", [{"smiles": "C", "cx_block": block} for block in (None, "r", None)])
    lab.define("a.jsonl", it={"use": "aggregate", "by": "smiles", "columns": {"n": "count(*)"}})
    lab.build()
    assert [tuple(row.values()) for row in lab.rows("p/it")] == [("C", None, 2), ("C", "r", 1)]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"n": "count(*)", "y": "y"}, r"(?s)columns\.y.*must appear in the GROUP BY"),
        ({"m": "avg(y)"}, r"(?s)columns\.m.*avg\(VARCHAR\).*y \(string\)"),
        ({"m": "avg(z)"}, r'(?s)columns\.m.*"z" not found'),
        ({"m": "count(*) / sum(count(*)) over ()"}, "a window would look beyond"),
        ({"m": "max(random())"}, r"random\(\) can give another value"),
        ({"m": "unnest(list(y))"}, "one value for each key|UNNEST"),
        ({"k": "first(k)"}, '"k" is in by:'),
        ({"m": "median(y::double)"}, r"a.jsonl, line 3: .*'n/a'.*try\(\.\.\.\)"),
        ({"m": "avg(v)"}, 'a.jsonl, line 3: "v" has 1 items here, and 2 in an earlier row'),
    ],
)
def test_what_cannot_be_computed_is_named(lab, columns, message):
    rows = [("a", "1", [1, 2]), ("b", "2", [3]), ("a", "n/a", [4])]
    lab.write_rows("a.jsonl", [dict(zip("kyv", row, strict=True)) for row in rows])
    with pytest.raises(SeqassetsError, match=message):
        lab.define("a.jsonl", it={"use": "aggregate", "by": "k", "columns": columns}).build()


def test_the_manual_s_recipe_gives_each_molecule_its_majority(lab):
    rings = ["C1" + "C" * n + "1" for n in range(2, 8)]
    rows = [("CCN.Cl", 1), ("CCN", 0), ("NCC", 0), ("CO", 1), ("OC", 0), *((s, 1) for s in rings)]
    lab.write("data/bbbp.csv", "smiles,p_np\n" + "".join(f"{s},{y}\n" for s, y in rows))
    lab.write("seqassets.yaml", blocks("docs/cleaning-fields.md", "yaml")[1])
    lab.build_all()
    first, *others = lab.rows("bbbp/decided")
    assert (first["smiles"], first["p_np"], first["copies"], len(others)) == ("CCN", 0, 3, 6)
    assert [s["line"] for s in lab.project.trace("bbbp/decided", row=0)["sources"]] == [2, 3, 4]
