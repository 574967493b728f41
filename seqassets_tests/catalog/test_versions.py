import pytest

from seqassets import SeqassetsError, UsageError
from seqassets_tests.lab import numbered


def build(lab, longest):
    source = {"path": "*.csv", "shard_rows": 5}
    short = {"use": "filter", "column": "text", "max_length": longest}
    lab.define(source, short=short, last={"use": "filter", "column": "id"}).build()
    return lab.asset("last").version


def test_diff_gives_the_settings_sources_shards_and_counts(lab):
    lab.write("a.csv", numbered(12))
    lab.write("b.csv", numbered(2))
    first = build(lab, 5)
    with pytest.raises(SeqassetsError, match="no version before"):
        lab.project.diff("p/last")
    lab.write("a.csv", numbered(18))
    (lab.folder / "b.csv").rename(lab.folder / "c.csv")
    second = build(lab, 6)
    assert lab.project.diff("p/last") == {
        "asset": "p/last",
        "old": first,
        "new": second,
        "settings": {"p/short": {"max_length": {"old": 5, "new": 6}}},
        "sources": {"added": ["c.csv"], "changed": ["a.csv"], "removed": ["b.csv"]},
        "shards": {"added": [], "changed": [2, 3], "removed": [], "same": 3},
        "counts": {"rows": {"old": 12, "new": 20}},
    }
    shown = lab.run("diff", "p/short").stdout
    assert "max_length" in shown and "5 -> 6" in shown and "set aside: too_long  2 -> 0" in shown
    assert lab.project.diff("p/last", version=first, against=second)["counts"]["rows"]["new"] == 12


def test_an_older_version_opens_and_can_be_pinned(lab):
    lab.write("a.csv", numbered(12))
    first = build(lab, 5)
    assert lab.json("pin", "p/last")["version"] == first
    second = build(lab, 6)
    assert lab.asset("last", version=first).dataset().num_rows == 10
    query = (
        "select version, current, pinned from versions where asset = 'p/last' order by published"
    )
    assert lab.project.sql(query).to_pydict() == {
        "version": [first, second],
        "current": [False, True],
        "pinned": [True, False],
    }
    lab.project.pin("p/last", version=first, remove=True)
    assert not any(lab.project.sql(query)["pinned"].to_pylist())
    with pytest.raises(UsageError, match=f'no version "{first[:-1]}". Did you mean "{first}"'):
        lab.asset("last", version=first[:-1])


def test_diff_finds_the_one_file_of_a_group_that_changed_but_kept_its_size(lab):
    for name in "abc":
        lab.write(f"notes/{name}.txt", f"note {name}")
    lab.define({"path": "notes", "unit": "file"}).build()
    lab.write("notes/b.txt", "note x")
    lab.write("notes/aa.txt", "a new one, which moves the later rows")
    lab.build()
    changes = {"added": ["notes/aa.txt"], "changed": ["notes/b.txt"], "removed": []}
    assert lab.project.diff("p/raw")["sources"] == changes


def test_a_stage_that_left_the_project_keeps_only_its_rows_and_history(lab):
    lab.write("a.csv", numbered(12))
    lab.define("a.csv", short={"use": "filter", "column": "text", "max_length": 5}).build()
    project = lab.define("a.csv").project
    for table in ("assets", "shards", "rejects", "origins", "lineage"):
        query = f"select count(*) from {table} where asset = 'p/short'"
        assert project.connect().sql(query).fetchall() == [(0,)], table
    assert len(project.sql("from rejects")) == 0
    assert len(project.sql("from versions where asset = 'p/short'")) == 1
    assert len(project.sql("from p.short")) == 10
