import pyarrow.parquet as pq

from seqassets.catalog.reject_examples import reject_examples
from seqassets.store.lineage.lineage import Lineage


def examples_of(lab, asset, count):
    return reject_examples(lab.project._store, lab.project._version(asset), count)


def test_examples_agree_with_the_table_of_rejects_across_files_splits_and_pipelines(lab):
    for number, name in enumerate(("a1", "a2", "av", "b")):
        rows = [f'{{"text": "{name}{"x" * (n % 9)}{n}"}}' for n in range(30 + number)]
        lab.write(f"{name}.jsonl", "\n".join([*rows[:7], "{broken", *rows[7:]]))
    source = {"shard_rows": 8, "max_bad_rows": 0.5}
    lab.define_all(
        a={"source": {"path": {"train": "a[12].jsonl", "valid": "av.jsonl"}, **source}},
        b={"source": {"path": "b.jsonl", **source}},
        c={
            "stages": {
                "joined": {"use": "concat", "inputs": ["a/raw", "b/raw"]},
                "kept": {"use": "filter", "column": "text", "min_length": 5, "max_length": 9},
            }
        },
    ).build_all()
    for asset in ("a/raw", "c/kept"):
        query = "select reason, file, line, value from rejects where asset = ?"
        listed = [tuple(row.values()) for row in lab.project.sql(query, [asset]).to_pylist()]
        found = examples_of(lab, asset, 1000)
        assert len(listed) >= 3
        assert sorted(listed) == sorted((why, *row) for why, rows in found.items() for row in rows)
        assert examples_of(lab, asset, 2) == {why: rows[:2] for why, rows in found.items()}


def test_only_the_ledgers_and_row_groups_with_examples_are_read(lab, monkeypatch):
    lines = ["some words to fill a line of the file"] * 1_200_000
    lines[700_000::1000] = ["x"] * 500
    lab.write("a.txt", "\n".join(lines))
    lab.define("a.txt", kept={"use": "filter", "column": "text", "min_length": 2}).build(workers=1)
    shards, entries, ledger, group = [], [], Lineage.ledger, pq.ParquetFile.read_row_group

    def counted_group(*arguments, **options):
        entries.append(len(table := group(*arguments, **options)))
        return table

    monkeypatch.setattr(Lineage, "ledger", lambda own, n: shards.append(n) or ledger(own, n))
    monkeypatch.setattr(pq.ParquetFile, "read_row_group", counted_group)
    (found,) = examples_of(lab, "p/kept", 20).values()
    assert found == [("a.txt", 700_001 + 1000 * n, "x") for n in range(20)]
    assert shards == [7]
    assert 0 < sum(entries) < len(lines) / 2
