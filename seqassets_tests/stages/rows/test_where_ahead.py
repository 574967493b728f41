"""A `where` that is sure to fail is refused by `plan`, and before the stages that lead to it."""

import pytest

from seqassets import UsageError

HINT = "Cells of a CSV file are text"
BEFORE = {
    "more": {"use": "derive", "columns": {"twice": "text || text"}},
    "masked": {"use": "mask", "column": "text"},
}


def define(lab, file, where, before=BEFORE):
    lab.write("a.csv", "text,n\none,1\ntwo,2\n")
    lab.write_rows("a.jsonl", [{"text": "one", "n": "1"}, {"text": "two", "n": "2"}])
    return lab.define(file, **before, kept={"use": "filter", "where": where})


@pytest.mark.parametrize(
    ("file", "where", "problem", "has_hint"),
    [
        ("a.csv", "n > 1", "Cannot compare values", True),
        ("a.jsonl", "n > 1", "Cannot compare values", False),
        ("a.csv", "twise = 'a'", 'column "twise" not found', False),
        ("a.csv", "lenght(text) > 2", "lenght does not exist", False),
        ("a.jsonl", "length(text)", "not true or false", False),
    ],
)
def test_plan_and_build_refuse_a_bad_where(lab, file, where, problem, has_hint):
    define(lab, file, where)
    # The second plan has a source that is built.
    for attempt in (lab.reasons, lab.build, lab.reasons):
        with pytest.raises(UsageError, match=f"pipelines.p.stages.kept.where: .*{problem}") as bad:
            attempt()
        assert (HINT in str(bad.value)) == has_hint
    assert "more" in define(lab, file, "true").reasons()


def test_plan_passes_what_may_turn_out_right(lab, own_stages):
    unknown = {"upper": {"use": "my_stages:Upper", "column": "text"}}
    for where, before in (("len(twice) > 6 or twice = 'a'", BEFORE), ("later > 1", unknown)):
        assert "kept" in define(lab, "a.csv", where, before).reasons()
    rows = [{"text": f"row {n} " * 300} for n in range(3000)]
    lab.write_rows("late.jsonl", [*rows, {"text": "last", "score": 1}])
    assert "kept" in define(lab, "late.jsonl", "score > 0", {}).reasons()
