"""A shard that fails names its source lines, and holds up no other."""

import pytest

from seqassets.errors import SeqassetsError
from seqassets_tests.lab import numbered

SOURCE = {"path": "a.csv", "shard_rows": 5}
ODD = {"use": "odd:Odd"}
ON_SEVEN = "def transform(self, b): return b if '7' not in b['id'].to_pylist() else 1 / 0"


def write_stage(lab, body):
    lab.write("a.csv", numbered(12))
    lab.write("odd.py", f"import seqassets\nclass Odd(seqassets.Stage):\n {body}")


@pytest.mark.parametrize(
    ("body", "ending"),
    [
        (ON_SEVEN, "The row is from a.csv, line 9."),
        # No half of the batch fails alone.
        ("def transform(self, b): return 1 / (len(b) - 4) and b", "are from a.csv, lines 7-11."),
        ("def build(self, task, out): 1 / 0", "are from a.csv, lines 7-11."),
    ],
)
@pytest.mark.parametrize("shards", [None, {1}], ids=["whole input", "unfinished input"])
def test_any_exception_names_its_lines(lab, body, ending, shards):
    write_stage(lab, body)
    kept = {"use": "filter", "where": "id::int >= 5 and id != '6'"}
    lab.define(SOURCE, kept=kept, again={"use": "filter", "column": "id"}, odd=ODD)
    with pytest.raises(SeqassetsError, match="p/odd, shard 1: ZeroDivisionError") as error:
        lab.build(shards=shards)
    assert str(error.value).splitlines()[0].endswith(ending)


def test_the_other_shards_go_through_the_later_stages(lab):
    write_stage(lab, ON_SEVEN)
    lab.define(SOURCE, odd=ODD, kept={"use": "filter", "column": "id"})
    with pytest.raises(SeqassetsError, match="p/odd, shard 1"):
        lab.build()
    assert {stage: list(due) for stage, due in lab.reasons().items()} == {"odd": [1], "kept": [1]}
    assert any("line 9.\nThe other shards go on." in line for line in lab.said)
