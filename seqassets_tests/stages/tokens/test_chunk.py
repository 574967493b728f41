import random
from itertools import pairwise

import pytest
from tokenizers import Tokenizer, models, normalizers, trainers
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from seqassets import SeqassetsError, starters
from seqassets.testing import run_stage
from seqassets_tests.stages.prompts.building import GPT2, T5, auto

BERT = "sentence-transformers/all-MiniLM-L6-v2"
PIECES = [
    *("the", "of", "Antidisestablishment", "river", "Mr.", "end.", "why?\u201d", "1,234.50", "é"),
    *(
        "e\u0301",
        "日本語の文です。" * 6,
        "漢" * 50,
        "🙂",
        "</s>",
        "<|endoftext|>",
        "[SEP]",
        "x" * 150,
    ),
]
GAPS = [*" " * 12, "", "  ", "\n", "\n\n", "\r\n\r\n", "\t", "\u00a0", " " * 40]


def made_up(count):
    draw = random.Random(0)
    weights = [20] * 9 + [1] * (len(PIECES) - 9)
    lists = (draw.choices(PIECES, weights, k=draw.randrange(1, 150)) for _ in range(count))
    return ["".join(draw.choice(GAPS) + word for word in words) + " " for words in lists]


def chunked(texts, **settings):
    rows = [{"n": n, "text": text} for n, text in enumerate(texts)]
    return run_stage("chunk", rows, column="text", **settings)


def passages(text, **settings):
    return chunked([text], **settings).rows["text"].to_pylist()


def like_llama_2(folder):
    """It takes a text for one word, and puts a space before it."""
    backend = Tokenizer(models.BPE(unk_token="<unk>"))
    steps = [normalizers.Prepend("\u2581"), normalizers.Replace(" ", "\u2581")]
    backend.normalizer = normalizers.Sequence(steps)
    trainer = trainers.BpeTrainer(vocab_size=120, special_tokens=["<unk>"], show_progress=False)
    # As in Llama 2, no token reaches from a word over a space, and runs of spaces have their own.
    backend.train_from_iterator([*" ".join(made_up(5)).split(" "), *[" " * 15] * 99], trainer)
    PreTrainedTokenizerFast(tokenizer_object=backend).save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize("name", [None, BERT, GPT2, T5, like_llama_2])
def test_passages_fit_and_together_have_all_of_the_text(name, tmp_path):
    name = name(tmp_path) if callable(name) else name
    tokenizer = name and AutoTokenizer.from_pretrained(name)

    def size_of(text):
        return len(tokenizer.tokenize(text, split_special_tokens=True) if name else text)

    texts = made_up(12)
    for size, overlap in ((7, 6), (48, 12)):
        settings = {"size": size, "overlap": overlap} | ({"tokenizer": name} if name else {})
        rows = chunked(texts, **settings).rows.to_pylist()
        for number, text in enumerate(texts):
            own, left = [row for row in rows if row["n"] == number], list(text)
            for row in own:
                assert row["text"] == text[row["start"] : row["end"]] == row["text"].strip() != ""
                assert size_of(row["text"]) <= size
                left[row["start"] : row["end"]] = " " * len(row["text"])
            assert "".join(left).isspace()
            for first, second in pairwise(own):
                assert first["start"] < second["start"] and first["end"] < second["end"]
        assert sum(size_of(row["text"]) for row in rows) > 0.55 * size * len(rows)
    # A text's passages owe nothing to the texts around it.
    assert passages(texts[7], **settings) == [row["text"] for row in rows if row["n"] == 7]


def test_it_ends_at_a_paragraph_or_else_a_sentence_a_line_or_a_word():
    def first(text):
        return passages(text + " and so on" * 9, size=40)[0]

    assert first("One two three four five six\n\nSeven. Eight") == "One two three four five six"
    assert first('One two three four "five." Six Mr. Seven') == 'One two three four "five."'
    assert first("One two three four five\nsix etc. seven") == "One two three four five"
    assert first("One.\n\nTwo three four five six seven eighteen").endswith("seven")
    assert passages("一二三。四五。六七八九十", size=8) == ["一二三。四五。", "六七八九十"]
    assert passages("a wonderful day", size=10) == ["a", "wonderful", "day"]
    assert passages("abce\u0301f", size=4) == ["abc", "e\u0301f"]


def test_the_overlap_is_whole_words_and_a_sequence_gives_even_windows():
    words = "one two three four five six seven eight nine ten"
    assert passages(words, tokenizer=BERT, size=5, overlap=2) == [
        "one two three four five",
        "four five six seven eight",
        "seven eight nine ten",
    ]
    assert " ".join(passages(words, tokenizer=BERT, size=3)) == words
    assert passages(words, size=20, overlap=7)[:2] == ["one two three four", "four five six seven"]
    protein = "".join(random.Random(0).choices("ACDEFGHIKLMNPQRSTVWY", k=250))
    windows = [protein[:100], protein[90:190], protein[180:]]
    assert passages(protein, size=100, overlap=10) == windows
    assert passages(protein, size=100, overlap=10, tokenizer="facebook/esm2_t6_8M_UR50D") == windows


def test_what_cannot_be_cut_is_set_aside_and_the_input_s_columns_stay_true():
    found = chunked([None, "", " \n\x1c", "a 🙂", "a b"], tokenizer=GPT2, size=1)
    assert found.set_aside == {"empty": 3, "size_too_small": 1}
    assert found.rows["text"].to_pylist() == ["a", "b"]
    rows = [{"text": "ab cd", "start": 70, "input_ids": [1, 2], "length": 2}]
    assert run_stage("chunk", rows, column="text", size=2).rows.to_pylist()[1] == (
        {"text": "cd", "input_start": 70, "start": 3, "end": 5}
    )
    with pytest.raises(SeqassetsError, match="overlap: leaves no room"):
        chunked(["a"], size=5, overlap=5)


def lines_of(lab, stage):
    count = len(lab.rows(f"p/{stage}"))
    traces = (lab.project.trace(f"p/{stage}", row=row)["sources"] for row in range(count))
    return [[source["line"] for source in sources] for sources in traces]


@pytest.mark.parametrize("unit", ["file", "paragraph"])
def test_a_passage_traces_to_its_own_lines_and_a_line_to_its_passages(lab, unit):
    # Each line holds its own number.
    lines = ["" if number % 7 == 1 else f"é {number} a b" for number in range(1, 30)]
    lab.write("a.txt", "\r\n".join(lines))
    lab.define(
        {"path": "a.txt", "unit": unit},
        parts={"use": "chunk", "column": "text", "size": 45},
        small={"use": "chunk", "column": "text", "size": 20},
        kept={"use": "filter", "where": "text not like '%17%'"},
    ).build()
    texts = lab.column("kept", "text")
    numbers = [[int(word) for word in text.split() if word.isdigit()] for text in texts]
    assert lines_of(lab, "kept") == [list(range(own[0], own[-1] + 1)) for own in numbers]
    [row] = lab.project.trace("p", line=25)["assets"]["p/kept"]["rows"]
    assert 25 in numbers[row["row"]]
    assert lab.project.trace("p", line=17)["dropped"]["asset"] == "p/kept"
    rejects = lab.project.sql("select line from rejects where asset = 'p/kept'")
    assert rejects["line"].to_pylist() == [16]
    sides = lab.project.diff("p/raw", "p/small")["assets"]
    assert [side["only_here"] for side in sides] == [0, 0]
    with pytest.raises(SeqassetsError, match="No record starts on line 31"):
        lab.project.trace("p", line=31)


def test_line_breaks_that_are_not_the_file_s_give_no_false_lines(lab):
    chunk = {"use": "chunk", "column": "text", "size": 3}
    lab.write_rows("a.jsonl", [{"text": "a\nb\nc\nd"}, {"text": "e"}])
    lab.define("a.jsonl", parts=chunk).build()
    assert lines_of(lab, "parts") == [[1], [1], [2]]
    lab.write("a.txt", "cut\na\nb\nc")
    edit = {"use": "derive", "columns": {"text": "text[5:]"}}
    lab.define({"path": "a.txt", "unit": "file"}, edited=edit, parts=chunk).build()
    assert lines_of(lab, "parts") == [[1, 2, 3, 4]] * 2


def test_the_starter_chunks_and_embeds_with_no_warning(lab):
    starters.write_starters(lab.file, ["passages"])
    lab.build()
    rows = lab.rows("books/vectors")
    assert len(rows) > 20 and len({row["book"] for row in rows}) == 3
    for row in rows:
        assert (lab.folder / row["book"]).read_text()[row["start"] : row["end"]] == row["text"]
        assert row["input_ids"] == auto(BERT).encode(row["text"]) and len(row["embedding"]) == 384
    assert not [line for line in lab.said if line.startswith("Warning")]
