import json
import sys

import pyarrow as pa
import pytest

from seqassets import SeqassetsError
from seqassets.catalog.describe import describe
from seqassets.stages.words import split_words
from seqassets_tests.stages.words.steps import TOKENS, VOCAB, WORDS, packed

RESERVED = {"START": 0, "END": 1, "UNK": 2, "PAD": 3}


def test_spacy_words_are_those_of_its_own_tokenizer(data, monkeypatch):
    import spacy

    monkeypatch.setattr(split_words, "_MOST_WORDS", 500)
    novel = (data / "text/novels/Stevenson_Treasure_1883.txt").read_text()
    texts = ["a:( (b", "a:(", "ORTH IS_ALPHA", " \n", "a:( (b", *novel[:60_000].split("\n\n")]
    split, tokenizer = split_words.SpacySplitter(), spacy.blank("en").tokenizer
    for some in (texts[::2], texts):
        expected = [[token.text for token in tokenizer(text)] for text in some]
        assert split(pa.array(some)).to_pylist() == expected


def test_plain_splitting_and_lower_case_are_pythons():
    characters = [chr(code) for code in range(0x3100)]
    texts = [*(f"{c}A{c}{c}b{c}" for c in characters), "ΟΔΟΣ İ"]
    array = pa.array(texts)
    plain = split_words.PLAIN_SPLITTERS
    assert plain["whitespace"](array).to_pylist() == [text.split() for text in texts]
    assert plain["space"](array).to_pylist() == [text.split(" ") for text in texts]
    assert split_words.lowered(array).to_pylist() == [text.lower() for text in texts]


def test_sentences_end_after_each_run_of_full_stops(lab):
    lab.write("a.jsonl", '". a . . b 3.5 . c"\n" "\n". d . "\n')
    lab.define("a.jsonl", words=WORDS | {"sentences": True, "splitter": "space"}).build()
    found = [" ".join(words) for words in lab.column("words", "words")]
    assert found == [".", "a . .", "b 3.5 .", "c", ".", "d ."]
    assert lab.version("words").set_aside == {"empty": 1}


def test_without_spacy_the_error_says_how_to_get_it(lab, monkeypatch):
    monkeypatch.setitem(sys.modules, "spacy", None)
    with pytest.raises(SeqassetsError, match=r'pip install "\.\[text\]"'):
        lab.define(lab.write("a.txt", "a"), words=WORDS | {"splitter": "spacy"}).build()


def test_reserved_spellings_take_no_id_and_ids_decode(lab):
    lab.write("a.txt", "b END a\nPAD b\n")
    lab.define("a.txt", words=WORDS, vocab=VOCAB, tokens=TOKENS, rows=packed("pad", 5)).build()
    vocabulary = json.loads((lab.asset("vocab").path / "vocab.json").read_text())
    assert list(vocabulary.items()) == [*RESERVED.items(), ("b", 4), ("a", 5)]
    assert lab.column("rows", "input_ids") == [[0, 4, 2, 5, 1], [0, 2, 4, 1, 3]]
    assert lab.version("tokens").counts == {"tokens": 9, "unknown": 2}
    assert any("reserved, and become UNK: END, PAD" in line for line in lab.said)
    decoded = describe(lab.asset("rows")._snapshot, None, 2)["decoded"]
    assert decoded == [{"input_ids": "START b UNK a END"}, {"input_ids": "START UNK b END"}]


@pytest.mark.parametrize("order", [("train", "valid"), ("valid", "train")])
def test_validation_uses_the_training_vocabulary_and_rebuilds_no_training_shard(lab, order):
    lab.write("train.txt", "s||a b\nt||b c\n" * 3)
    lab.write("valid.txt", "s||z z c\n")
    lab.define(
        {"path": {split: f"{split}.txt" for split in order}, "format": "e2e", "shard_rows": 2},
        words=WORDS | {"source_column": "source"},
        scoring={"use": "export", "format": "references"},
        vocab=VOCAB,
        tokens=TOKENS,
        padded=packed("pad", 4),
        fitted=packed("best_fit", 8) | {"input": "tokens"},
        blocks=packed("block", 3) | {"input": "tokens"},
        table={"use": "token_table", "vocab": "vocab", "dim": 2},
        **{
            f"as_{kind}": {"use": "export", "format": kind}
            for kind in ("parquet", "npy", "megatron")
        },
    ).build()
    assert lab.column("tokens", "input_ids", "valid") == [[0, 2, 2, 7, 1]]
    lab.write("valid.txt", "".join(f"a much longer source {n}||{'y ' * n}a\n" for n in range(4)))
    built = lab.build()
    validation = {3, 4} if order[0] == "train" else {0, 1}
    assert built.pop("vocab") == built.pop("table") == []
    assert all(shards and set(shards) <= validation for shards in built.values()), built


def test_an_adopted_vocabulary_keeps_its_ids(lab):
    ids = {"b": 0, "PAD": 1, "UNK": 2, "END": 3, "START": 4, "unused": 5}
    lab.write("old.json", json.dumps(ids))
    lab.write("a.txt", "a b")
    adopted = {"use": "vocab", "path": "old.json"}
    source = {"path": {"test": "a.txt"}}
    lab.define(source, words=WORDS, vocab=adopted, tokens=TOKENS, rows=packed("pad", 5)).build()
    assert lab.column("rows", "input_ids", "test") == [[4, 2, 0, 3, 1]]
    assert (lab.asset("vocab").path / "vocab.json").read_text() == json.dumps(ids)
    with pytest.raises(SeqassetsError, match='fitted on the split "train", which has no rows'):
        lab.define(source, words=WORDS, vocab=VOCAB).build()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{", "not a file of JSON"),
        ('["START"]', "not one flat object"),
        ('{"START": 0}', "has no END"),
        (json.dumps(RESERVED | {"a": 3}), "none with the id 4"),
    ],
)
def test_a_file_that_is_no_vocabulary_is_refused(lab, content, message):
    lab.write("old.json", content)
    with pytest.raises(SeqassetsError, match=f"old.json is not a vocabulary: .*{message}"):
        lab.define(lab.write("a.txt", "a"), vocab={"use": "vocab", "path": "old.json"}).build()


@pytest.mark.parametrize("shard_rows", [1, 100])
def test_trace_leads_from_a_block_to_every_line_in_it(lab, shard_rows):
    lab.write("a.txt", "s||a\nno bars\ns||a b\n\ns||a b c d e f g\na||b||c\ns||a b\n")
    source = {"path": "a.txt", "format": "e2e", "shard_rows": shard_rows}
    lab.define(source, words=WORDS, vocab=VOCAB, tokens=TOKENS, rows=packed("block", 9)).build()
    traces = [lab.project.trace("p/rows", row=row)["sources"] for row in (0, 1)]
    assert [[found["line"] for found in sources] for sources in traces] == [[1, 3, 5], [5, 7]]
    rejects = lab.project.sql("select line, reason from rejects order by line").to_pydict()
    assert rejects == {"line": [2, 6], "reason": ["malformed"] * 2}


def test_the_starter_builds_and_shows_its_words(lab):
    lab.run("init", "text", ".")
    assert lab.json("build")["assets"]["text/tokens"]["counts"]["unknown"] > 0
    assert "START" in lab.run("show", "text/blocks").stdout


def test_a_long_record_is_not_copied_for_each_of_its_sentences(lab):
    lab.write("a.txt", "one .\n" + "".join(f"word{n} is here . " for n in range(30_000)) + "\n")
    stage = {"use": "split_words", "column": "text", "splitter": "whitespace", "sentences": True}
    with pytest.raises(SeqassetsError, match=r"a\.txt, line 2: .*limit of 1 GB.*drop: \[text\]"):
        lab.define("a.txt", words=stage).build()
    lab.define("a.txt", words=stage | {"drop": ["text"]}).build()
    expected = [["one", "."], *([f"word{n}", "is", "here", "."] for n in range(30_000))]
    assert lab.column("words", "words") == expected


def test_sentences_are_the_same_in_small_batches(lab, monkeypatch):
    monkeypatch.setattr("seqassets.stages.words.split_words.BATCH_BYTES", 20)
    lab.write("a.txt", "a . b . c .\nd .\n")
    stage = {"use": "split_words", "column": "text", "splitter": "whitespace", "sentences": True}
    lab.define("a.txt", words=stage).build()
    assert lab.column("words", "words") == [[word, "."] for word in "abcd"]
    assert lab.column("words", "text") == ["a . b . c ."] * 3 + ["d ."]


def test_a_row_of_only_unknown_words_is_set_aside_and_a_vocabulary_of_none_is_refused(lab):
    lab.write("a.txt", "a b\nx y\nc a\nz\n")
    lab.define("a.txt", words=WORDS, vocab=VOCAB | {"min_count": 2}, tokens=TOKENS).build()
    assert lab.column("tokens", "input_ids") == [[0, 4, 2, 1], [0, 2, 4, 1]]
    rejects = lab.project.sql("select line, reason from rejects order by line").to_pydict()
    assert rejects == {"line": [2, 4], "reason": ["unknown_words"] * 2}
    with pytest.raises(SeqassetsError, match=r"No word of train comes 3 times.*min_count: 1"):
        lab.define("a.txt", words=WORDS, vocab=VOCAB | {"min_count": 3}).build()
