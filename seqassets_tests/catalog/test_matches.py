from seqassets.catalog.matches import matches_of
from seqassets.catalog.shared_words import Piece, compared

PAGE = " ".join(f"word{n}" for n in range(100))
QUESTION = "Ada has 7 apples and gives 3 of them to Ivo. How many does she keep?"


def write_project(lab, extra="Shared by Hana"):
    """Line 4 of b.jsonl copies line 2 of a.jsonl, and line 5 holds the second test question."""
    others = [{"text": f"page {n}"} for n in range(4)]
    lab.write_rows("a.jsonl", [others[0], {"text": PAGE}])
    copies = [{"text": f"{PAGE} {extra}"}, {"text": f"Try this: {QUESTION.upper()} {extra}"}]
    lab.write_rows("b.jsonl", [*others[1:], *copies])
    lab.write_rows("old.jsonl", [{"question": "What is 1 and 1?"}])
    lab.write_rows("new.jsonl", [{"question": "What is 2 and 2?"}, {"question": QUESTION}])
    items = {"other": "bench/raw", "other_column": "question"}
    return lab.define_all(
        bench={"source": {"path": {"train": "old.jsonl", "test": "new.jsonl"}}},
        p={
            "source": {"path": {"train": "a.jsonl", "valid": "b.jsonl"}, "shard_rows": 2},
            "stages": {
                "distinct": {"use": "near_dedupe", "column": "text", "prefer": ["train"]},
                "clean": {"use": "decontaminate", "column": "text", **items},
            },
        },
    )


def matches(lab, stage):
    return matches_of(lab.project._store, lab.version(stage), 5)


def marked(pieces):
    return [piece.text for piece in pieces if piece.kind == "marked"]


def test_each_side_has_its_row_its_line_and_its_marks(lab):
    write_project(lab).build_all()
    ((figure, row, kept),) = matches(lab, "distinct")["near_duplicate"]
    assert (figure, marked(row.pieces), marked(kept.pieces)) == ("0.96", ["Shared by Hana"], [])
    assert row[:2] == ("p/raw valid row 3", "b.jsonl, line 4")
    assert kept[:2] == ("p/raw train row 1", "a.jsonl, line 2")
    assert kept.pieces[1] == Piece("gap", "80 words")
    ((figure, row, item),) = matches(lab, "clean")["contaminated"]
    assert (figure, marked(row.pieces)) == ("1.00", [QUESTION[:-1].upper()])
    assert row[:2] == ("p/distinct valid row 3", "b.jsonl, line 5")
    assert item[:2] == ("bench/raw test row 1", "new.jsonl, line 2")
    assert marked(item.pieces) == [QUESTION[:-1]]


def test_ids_are_compared_as_words(lab):
    lab.write_rows("a.jsonl", [{"ids": [*range(20)]}, {"ids": [*range(20), 77]}])
    lab.define("a.jsonl", distinct={"use": "near_dedupe", "column": "ids"}).build()
    (match,) = matches(lab, "distinct")["near_duplicate"]
    assert marked(match.row.pieces) == ["77"]


def test_a_users_own_reason_of_the_same_name_is_left_alone(lab):
    lab.write(
        "mine.py",
        "import seqassets\nfrom seqassets.stage_api import SetAside\n@seqassets.per_row\n"
        "def size(text: str) -> int:\n    if text != 'a':\n"
        "        raise SetAside('near_duplicate')\n    return 1\n",
    )
    texts = ["a", "b", "0.9 similar to train row 0: ", "0.9 similar to test row 9: "]
    lab.write_rows("a.jsonl", [{"text": text} for text in texts])
    lab.define("a.jsonl", sized={"use": "mine:size"}).build()
    assert (lab.version("sized").set_aside, matches(lab, "sized")) == ({"near_duplicate": 3}, {})


def test_text_without_spaces_is_marked_by_character_and_long_text_is_cut():
    assert marked(compared("今日は雨が降る。", "今日は雪が降る。", 2, marks_shared=False)) == ["雨"]
    pieces = compared("x" * 5000, "y", 5, marks_shared=False)
    assert pieces == [Piece("marked", "x" * 1200), Piece("gap", "more")]


def test_marks_and_operators_are_marked_and_decomposed_letters_are_not():
    assert marked(compared("12 + 4 is", "12 - 4 is", 1, marks_shared=False)) == ["+"]
    assert marked(compared("वह दिन था", "वह दान था", 1, marks_shared=False)) == ["दिन"]
    assert marked(compared("un cafe\u0301 noir", "un CAFÉ noir", 2, marks_shared=False)) == []


def test_proteins_are_marked_by_residue():
    start, end = "MKTAYIAKQRQISFVKSHFS", "RQLEERLGLIEVQAPILSRV"
    assert marked(compared(f"{start}W{end}", f"{start}G{end}", 5, marks_shared=False)) == ["W"]
