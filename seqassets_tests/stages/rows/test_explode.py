import pyarrow as pa
import pytest

from seqassets import SeqassetsError
from seqassets.stage_api.columns import exploded
from seqassets.testing import run_stage


def test_each_item_is_a_row_that_traces_to_its_record_as_in_a_source(lab):
    lists = [["a", None, "b"], [], None, ["c"]]
    lab.write_rows("a.jsonl", [{"items": items, "n": n} for n, items in enumerate(lists)])
    stages = {"each": {"use": "explode", "column": "items"}}
    lab.define_all(
        p={"source": {"path": "a.jsonl"}, "stages": stages},
        q={"source": {"path": "a.jsonl", "explode": "items"}},
    ).build_all()
    rows = [{"items": item, "n": n} for n, items in enumerate(lists) for item in items or []]
    assert lab.rows("p/each") == lab.rows("q/raw") == rows
    assert lab.version("each").set_aside == {"empty": 2}
    assert lab.project.trace("p/each", row=3)["sources"] == [{"file": "a.jsonl", "line": 4}]
    with pytest.raises(SeqassetsError, match='needs lists in the column "n"'):
        run_stage("explode", rows, column="n")


def test_the_copies_of_one_large_row_come_in_small_batches():
    rows = pa.record_batch({"page": ["p" * 1000, *"q" * 99], "n": [list(range(50)), *[[0]] * 99]})
    batches = [batch for batch, _ in exploded(rows, "n", most_bytes=4000)]
    assert max(batch["page"].nbytes for batch in batches) < 5100
    assert pa.concat_batches(batches)["n"].to_pylist() == [*range(50), *[0] * 99]
