"""Reading a little of something large does little work."""

import json
from functools import partialmethod

import pyarrow.parquet as pq
import pytest

from seqassets.catalog.connection import stream_query
from seqassets.catalog.describe import describe
from seqassets_tests.lab import numbered


@pytest.fixture
def filtered(lab, monkeypatch):
    in_small_groups = partialmethod(pq.ParquetWriter.write_table, row_group_size=1000)
    monkeypatch.setattr(pq.ParquetWriter, "write_table", in_small_groups)
    lab.write("a.csv", numbered(6000))
    few = {"use": "filter", "where": "text like '%7'"}
    lab.define({"path": "a.csv", "shard_rows": 500}, few=few).build()
    return lab


def test_a_trace_reads_only_the_ledgers_that_hold_its_row(filtered, monkeypatch):
    entries, read = [], pq.ParquetFile.read_row_group

    def counted(*arguments, **options):
        entries.append(len(table := read(*arguments, **options)))
        return table

    monkeypatch.setattr(pq.ParquetFile, "read_row_group", counted)
    monkeypatch.setattr(pq.ParquetFile, "read", None)
    assert filtered.project.trace("p/few", row=300)["sources"] == [{"file": "a.csv", "line": 3009}]
    found = filtered.project.trace("p", line=3009)["assets"]["p/few"]
    assert found["rows"] == [{"split": "train", "row": 300}]
    assert len(entries) == 4
    assert sum(entries) <= 3000


def test_rejects_are_traced_by_the_first_query_and_not_by_the_build(filtered):
    cache = filtered.project._store.local_cache("versions")
    assert not list(cache.rglob("rejects.arrow"))
    assert len(filtered.project.sql("from rejects limit 3")) == 3
    for _ in range(2):
        lines = filtered.project.sql("select line from rejects")["line"].to_pylist()
        assert lines == [number + 2 for number in range(6000) if number % 10 != 7]
        assert len(list(cache.rglob("rejects.arrow"))) == 1


def test_sql_streams_and_prints_one_json_list(filtered):
    batches = stream_query(filtered.project._store, "from range(1_000_000_000_000)", [])
    assert next(batches).schema.names == ["range"]
    assert next(batches)[0][:2].to_pylist() == [0, 1]
    batches.close()
    for count in (0, 5000):
        rows = [{"text": f"word{number}"} for number in range(count)]
        printed = filtered.run("sql", f"select text from p.raw limit {count}", "--json").stdout
        assert printed == json.dumps(rows, indent=2) + "\n"
    late = "select if(range < 5000000, 1, error('too far')) from range(6000000)"
    assert "The query failed" in filtered.run("sql", late, status=1).stderr


def test_a_huge_row_is_shown_by_its_start_with_its_true_length(lab):
    lab.write_rows("a.jsonl", [{"text": (text := " word" * 70_000)}])
    tokens = {"use": "tokenize", "column": "text", "tokenizer": "distilbert/distilgpt2"}
    lab.define("a.jsonl", tokens=tokens).build()
    shown = describe(lab.asset("tokens")._snapshot, None, 1)
    assert shown["first_rows"][0]["input_ids"].endswith("1573, ... 70,000 in all]")
    assert len(shown["first_rows"][0]["text"]) == 65_536
    assert shown["decoded"][0]["input_ids"] == " word" * 65_536 + " ...(and 4,464 more ids)"
    stored = describe(lab.asset("tokens")._snapshot, None, 1, as_stored=True)
    assert stored["first_rows"] == [{"text": text, "input_ids": [1573] * 70_000, "length": 70_000}]
    assert stored["decoded"] == [{"input_ids": text}]
