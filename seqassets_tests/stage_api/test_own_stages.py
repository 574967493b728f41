"""Stages of every shape share one interface, and the engine accounts for their rows."""

import json
from collections import Counter

import pytest

from seqassets import SeqassetsError
from seqassets.errors import UsageError
from seqassets.store.lineage.ledger import ledger_file, read_ledger
from seqassets_tests.lab import numbered

SOURCE = {"path": "a.csv", "shard_rows": 5}


@pytest.fixture(autouse=True)
def twelve_rows(lab, own_stages):
    lab.write("a.csv", numbered(12))


def use(name, **settings):
    return {"use": f"my_stages:{name}", **settings}


@pytest.mark.parametrize("workers", [1, 2])
def test_every_shape_in_one_pipeline(lab, workers):
    lab.define(
        SOURCE,
        upper=use("Upper", column="text", drop=["id"]),
        dealt=use("Deal", input="raw"),
        letters=use("Letters"),
        numbered=use("Number"),
        rare=use("Rarity", letters="letters"),
        joined=use("Join", size=3, input="raw"),
    ).build(workers=workers)
    dealt = [f"word{n}" for hand in range(3) for n in range(hand, 12, 3)]
    letters = Counter("".join(dealt))
    assert lab.asset("upper").arrow().to_pylist()[11] == {"text": "word11", "upper": "WORD11"}
    assert lab.column("dealt", "text") == lab.column("numbered", "text") == dealt
    assert lab.column("numbered", "number") == list(range(12))
    assert [shard.manifest.rows for shard in lab.version("numbered").shards] == [3, 4, 5]
    assert json.loads((lab.store / "p/letters/letters.json").read_text()) == letters
    assert lab.column("rare", "rarest") == [min(letters[c] for c in text) for text in dealt]
    assert lab.column("joined", "text") == ["word0 word1 word2", "word5 word6 word7"]
    assert lab.version("joined").set_aside == {"left_over": 6}


def test_a_shard_records_origins_and_what_it_set_aside(lab):
    lab.define(SOURCE, joined=use("Join")).build()
    shard = lab.version("joined").shards[1]
    assert read_ledger(ledger_file(lab.project._store, shard.manifest)).to_pydict() == {
        "origin": [0, 1, 2, 3, 4],
        "split": ["train"] * 4 + [None],
        "row": [0, 0, 1, 1, None],
        "reason": [None] * 4 + ["left_over"],
        "value": [None] * 4 + ["word9"],
    }


def test_a_summary_of_train_ignores_a_change_to_valid(lab):
    lab.write("b.csv", numbered(2))
    source = {**SOURCE, "path": {"train": "a.csv", "valid": "b.csv"}}
    lab.define(source, letters=use("Letters"), rare=use("Rarity", letters="letters")).build()
    lab.write("b.csv", numbered(3))
    assert lab.build() == {"raw": [3], "letters": [], "rare": [3]}
    assert lab.version("letters").unselected == 3
    lab.write("a.csv", numbered(13))
    assert lab.build() == {"raw": [2], "letters": [0], "rare": [0, 1, 2, 3]}


def test_a_stage_that_loses_rows_is_not_published(lab):
    with pytest.raises(
        SeqassetsError, match=r"p/some fails the accounting check.* lost 3 of the 12 rows of p/raw"
    ):
        lab.define(SOURCE, some=use("Careless")).build()
    assert not (lab.store / "p/some").exists()
    lab.define(SOURCE, some=use("Sample")).build()
    assert (lab.version("some").rows, lab.version("some").unselected) == (9, 3)


def test_rows_lost_between_overlapping_tasks_are_noticed(lab, own_stages):
    own_stages.write_text(own_stages.read_text().replace('"of": hands}', '"of": hands + 1}'))
    with pytest.raises(SeqassetsError, match="lost 3 of the 12 rows"):
        lab.define(SOURCE, dealt=use("Deal")).build()


def test_an_edit_to_a_stage_rebuilds_it_but_a_comment_or_another_stage_does_not(lab, own_stages):
    lab.define(SOURCE, upper=use("Upper", column="text")).build()
    source = own_stages.read_text()
    own_stages.write_text("# A remark.\n" + source.replace("left_over", "remainder"))
    assert lab.build()["upper"] == []
    own_stages.write_text(source.replace("utf8_upper", "utf8_title"))
    assert lab.reasons() == {"upper": dict.fromkeys(range(3), "the stage's code changed")}
    lab.build()
    assert lab.column("upper", "upper")[0] == "Word0"


def test_a_declared_version_stands_for_the_code(lab, own_stages):
    source = own_stages.read_text().replace(
        "    column: str\n", "    version = 1\n    column: str\n"
    )
    own_stages.write_text(source)
    lab.define(SOURCE, upper=use("Upper", column="text")).build()
    own_stages.write_text(source.replace("utf8_upper", "utf8_title"))
    assert lab.build()["upper"] == []
    own_stages.write_text(source.replace("version = 1", "version = 2"))
    assert lab.build()["upper"] == [0, 1, 2]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("def transform(self, b): return b[1:]", "given 5 rows and returned 4"),
        ("def transform(self, b): return b.to_pydict()", "returned a dict"),
        ("def transform(self, b): return 1 / 0", r"shard 0: ZeroDivisionError.*odd\.py, line 4"),
        (
            "def transform(self, b): return pa.table({'x': [1] * 5 if len(b) == 5 else [.5] * 2})",
            'column "x" is int64 in some and double in others',
        ),
        ("def build(self, t, o): o.set_aside([7], 'x')", "origin 7, but its task has 5"),
        ("def build(self, t, o): o.set_aside([1, 1], 'x')", "one fate"),
        (
            "def build(self, t, o): o.write('train', t.inputs[0].table, [0])",
            "5 rows with 1 origins",
        ),
    ],
)
def test_a_faulty_stage_is_told_what_it_did(lab, body, message):
    lab.write(
        "odd.py", f"import seqassets\nimport pyarrow as pa\nclass Odd(seqassets.Stage):\n {body}"
    )
    with pytest.raises(SeqassetsError, match=message):
        lab.define(SOURCE, odd={"use": "odd:Odd"}).build()


def test_some_shards_can_be_built_and_read_before_the_rest(lab):
    lab.define(SOURCE, upper=use("Upper", column="text"), letters=use("Letters"))
    assert lab.build(shards={0, 2}) == {"raw": [0, 1, 2], "upper": [0, 2], "letters": []}
    with pytest.raises(SeqassetsError, match="p/upper has not been built"):
        lab.asset("upper")
    partial, ids = lab.asset("upper", partial=True), ["0", "1", "2", "3", "4", "10", "11"]
    assert partial.version is None
    assert list(partial.dataset()["id"]) == partial.pandas()["id"].tolist() == ids
    assert lab.build() == {"raw": [], "upper": [1], "letters": [0]}
    assert lab.asset("upper", partial=True).version == lab.asset("upper").version


def test_a_refused_row_is_named_by_its_file_and_line(lab):
    body = "def build(self, task, out): out.refuse(2, 'Correct it.')"
    lab.write("odd.py", f"import seqassets\nclass Odd(seqassets.Stage):\n {body}")
    with pytest.raises(SeqassetsError, match=r"p/odd, shard 0: a\.csv, line 8: Correct it"):
        lab.define(SOURCE, dealt=use("Deal"), odd={"use": "odd:Odd"}).build()


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        (
            "def check(self, schema, splits): raise SeqassetsError('Too big.', setting='size')",
            SeqassetsError,
            r"^p/odd: Too big\. Set size: in pipelines\.p\.stages\.odd\.$",
        ),
        (
            "def build(self, task, out): raise UsageError('too big.', setting='size')",
            UsageError,
            r"^pipelines\.p\.stages\.odd\.size: too big\.$",
        ),
        (
            "column: Annotated[Column, Holds('integers', pa.types.is_integer)] | None = 'id'",
            SeqassetsError,
            '^p/odd: This stage needs integers in the column "id", which holds string',
        ),
        (
            "mode: str = 'a'\n size: Annotated[int, OnlyFor('mode', 'b', 'c')] = 0",
            UsageError,
            "size: applies only to mode: b or c",
        ),
    ],
)
def test_the_engine_checks_what_types_say_and_adds_the_place(lab, body, error, message):
    head = "from typing import *\nimport pyarrow as pa\nfrom seqassets.stage_api import *\n"
    size = "" if "size:" in body else "size: int"
    lab.write(
        "odd.py", f"{head}class Odd(Stage):\n {body}\n {size}\n def transform(s, b): return b"
    )
    with pytest.raises(error, match=message):
        lab.define(SOURCE, odd={"use": "odd:Odd", "size": 9}).build()


def test_every_file_of_a_folder_counts_whatever_its_setting_is_called(lab):
    read = "pa.record_batch({'w': [(s.locate('model') / 'w.txt').read_text()] * len(b)})"
    body = f"model: seqassets.File\n def transform(s, b): return {read}"
    lab.write("odd.py", f"import seqassets, pyarrow as pa\nclass Odd(seqassets.Stage):\n {body}")
    for weights in ("old", "new"):
        lab.write("model/w.txt", weights)
        lab.define(SOURCE, odd={"use": "odd:Odd", "model": "model"}).build()
        assert set(lab.column("odd", "w")) == {weights}


@pytest.mark.parametrize(
    ("result", "is_refused"),
    [
        ("b.sort_by([('text', 'descending')])", True),
        (
            "pa.record_batch({'text': b['text'][::-1].cast('large_string'), 'n': [1] * len(b)})",
            True,
        ),
        ("pa.record_batch({'text': pc.utf8_upper(b['text'][::-1]), 'id': b['id'][::-1]})", True),
        ("b.set_column(1, 'text', b['text'][::-1])", False),
        ("pa.record_batch({'text': pc.utf8_reverse(b['text'])})", False),
        ("pa.record_batch({'flag': pc.invert(b['flag'])})", False),
    ],
)
def test_a_transform_that_moves_rows_is_refused(lab, result, is_refused):
    head = "import seqassets, pyarrow as pa, pyarrow.compute as pc\nclass Odd(seqassets.Stage):\n"
    lab.write("odd.py", f"{head} def transform(self, b): return {result}")
    lab.write("a.csv", "id,text,flag\n" + "".join(f"{n},w{n},{n % 2}\n" for n in range(6)))
    lab.define({"path": "a.csv", "types": {"flag": "bool"}}, odd={"use": "odd:Odd"})
    if is_refused:
        with pytest.raises(SeqassetsError, match=r"transform returned .* in another order"):
            lab.build()
    else:
        assert lab.build()["odd"] == [0]
