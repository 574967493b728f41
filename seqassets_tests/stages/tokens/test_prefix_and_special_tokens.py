import pytest
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from seqassets import SeqassetsError
from seqassets.testing import run_stage
from seqassets_tests.stages.prompts.building import GPT2, ROBERTA, T5, auto

BERT = "sentence-transformers/all-MiniLM-L6-v2"
SPELLED = ["<s>Old</s> price", "a [SEP] b <|endoftext|> c <mask> <unk>", "x", "y", "z"]


def tokenized(texts, tokenizer, **settings):
    rows = [{"text": text} for text in texts]
    return run_stage("tokenize", rows, column="text", tokenizer=str(tokenizer), **settings)


def ids(*arguments, **settings):
    return tokenized(*arguments, **settings).rows["input_ids"].to_pylist()


@pytest.mark.parametrize("name", [BERT, GPT2, ROBERTA])
def test_a_spelled_special_token_stays_text_unless_it_is_to_be_parsed(name):
    found = tokenized(SPELLED, name)
    plain = auto(name)(SPELLED, split_special_tokens=True)["input_ids"]
    assert found.rows["input_ids"].to_pylist() == plain and not found.warnings
    assert ids(SPELLED[1:], name, special_tokens="parse") == auto(name)(SPELLED[1:])["input_ids"]
    assert plain[1] != auto(name).encode(SPELLED[1])


def test_a_vocabulary_that_lists_its_special_tokens_makes_none_of_text(tmp_path):
    [row] = ids(["a </s> b"], T5, max_unknown=1)
    assert row.count(auto(T5).eos_token_id) == 1 and "/s>" in auto(T5).decode(row[:-1])

    backend = Tokenizer(models.WordLevel({"<unk>": 0, "</s>": 1, "a": 2}, "<unk>"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    backend.add_special_tokens(["<unk>", "</s>", "<tool>"])
    backend.add_tokens(["later"])
    PreTrainedTokenizerFast(tokenizer_object=backend).save_pretrained(tmp_path)
    found = tokenized(["a </s> a", "a later"], tmp_path)
    assert found.set_aside == {"special_token": 1}
    assert found.rows["input_ids"].to_pylist() == [[2, 4]]


def test_texts_that_a_template_wrote_get_a_warning_with_the_remedy():
    [warning] = tokenized(["<s>Q: One</s>", "<s>Q: Two</s>"], ROBERTA).warnings
    assert "special_tokens: parse" in warning
    with pytest.raises(SeqassetsError, match="special_tokens: parse"):
        ids(["One"], ROBERTA, prefix="<s>Q: ")


def test_a_prefix_is_encoded_with_its_text_and_survives_a_cut(tmp_path):
    found = tokenized(["Rivers run", ""], ROBERTA, prefix="passage: ")
    assert found.set_aside == {"empty": 1} and found.rows["text"].to_pylist() == ["Rivers run"]
    assert found.rows["input_ids"].to_pylist() == [auto(ROBERTA).encode("passage: Rivers run")]

    pair = {"column": ["q", "p"], "tokenizer": BERT}
    for prefix, texts in (("q: ", ("q: a", "b")), (["q: ", "p: "], ("q: a", "p: b"))):
        [row] = run_stage(
            "tokenize", [{"q": "a", "p": "b"}], prefix=prefix, **pair
        ).rows.to_pylist()
        assert row["input_ids"] == auto(BERT).encode(*texts)

    AutoTokenizer.from_pretrained(BERT, truncation_side="left").save_pretrained(tmp_path)
    cut = ids(["a b c d e", "a"], tmp_path, prefix="q: ", max_length=6)
    assert cut == auto(BERT)(["q: d e", "q: a"])["input_ids"]
    with pytest.raises(SeqassetsError, match="and the prefix leave no room"):
        ids(["a"], BERT, prefix="q: ", max_length=4)


def test_a_query_gets_its_own_prefix_in_the_place_of_the_passages(lab):
    lab.write_rows("a.jsonl", [{"text": "Rivers run"}])
    lab.define(
        "a.jsonl",
        tokens={"use": "tokenize", "column": "text", "tokenizer": BERT, "prefix": "passage: "},
        vectors={"use": "embed", "model": BERT},
    ).build()

    def score(**options):
        return lab.asset("vectors").search("Rivers run", **options)["score"][0].as_py()

    assert score(prompt="passage: ") == pytest.approx(1, abs=1e-4)
    assert score() == score(prompt="query: ") < 0.99


def test_scoring_with_one_tokenizer_and_training_with_another_gives_no_warning(lab):
    scorer = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    texts = ["A fine and moving film.", "Dull, and far too long.", "I loved every minute of it."]
    lab.write_rows("a.jsonl", [{"text": text} for text in texts])
    lab.define(
        "a.jsonl",
        for_scorer={"use": "tokenize", "column": "text", "tokenizer": scorer, "max_length": 512},
        scored={"use": "classify", "model": scorer},
        good={"use": "filter", "where": "label = 'POSITIVE'"},
        tokens={"use": "tokenize", "column": "text", "tokenizer": GPT2},
        blocks={"use": "pack", "length": 5},
    ).build()
    assert not [line for line in lab.said if line.startswith("Warning")]
    end = auto(GPT2).eos_token_id
    stream = [number for text in texts[::2] for number in (*auto(GPT2).encode(text), end)]
    assert lab.column("blocks", "input_ids") == [stream[n : n + 5] for n in (0, 5, 10)]
