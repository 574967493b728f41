import json
import random

import pytest
from transformers import AutoTokenizer

from seqassets import SeqassetsError
from seqassets.testing import run_stage

_RANDOM = random.Random(0)
_WORDS = ["".join(_RANDOM.choices("abcdeé", k=_RANDOM.randint(2, 7))) for _ in range(300)]
TEXTS = [{"text": " ".join(_RANDOM.choices(_WORDS, k=12))} for _ in range(200)]
SMILES = [{"text": t} for t in ("CC(Cl)c1cc[nH]c1", "BrC#N", "[NH4+].[Cl-]", "C%12CC%12")] * 9


def trained(rows=TEXTS, **settings):
    return run_stage("train_tokenizer", rows, **{"column": "text", "vocab_size": 300, **settings})


def loaded(result, folder):
    for name, content in result.files.items():
        (folder / name).write_bytes(content)
    return AutoTokenizer.from_pretrained(folder)


@pytest.mark.parametrize("model", ["bpe", "wordpiece", "unigram"])
def test_tokenize_gives_the_ids_of_the_folder_that_transformers_loads(lab, model):
    lab.write_rows("train.jsonl", TEXTS)
    lab.write_rows("test.jsonl", [{"text": "zzzz zzzz"}] * 500)
    lab.define(
        {"path": {"train": "train.jsonl", "test": "test.jsonl"}},
        vocab={"use": "train_tokenizer", "column": "text", "model": model, "vocab_size": 300},
        tokens={"use": "tokenize", "column": "text", "tokenizer": {"asset": "vocab"}},
    ).build()
    tokenizer = AutoTokenizer.from_pretrained(lab.asset("vocab").path)
    texts, ids = [row["text"] for row in TEXTS], lab.column("tokens", "input_ids")
    assert ids == tokenizer(texts)["input_ids"]
    assert tokenizer.batch_decode(ids, skip_special_tokens=True) == texts
    assert len(tokenizer) == lab.asset("tokens").vocab_size <= 300
    assert tokenizer.pad_token_id == 0
    assert not [token for token in tokenizer.get_vocab() if "zz" in token]
    assert sum(map(len, ids)) < 0.8 * sum(map(len, texts))


@pytest.mark.parametrize("model", ["bpe", "wordpiece", "unigram"])
def test_training_again_gives_the_same_files(model):
    rows = [*TEXTS, {"text": "qq ww xy zy"}]
    assert trained(rows, model=model).files == trained(rows, model=model).files


@pytest.mark.parametrize("model", ["bpe", "wordpiece", "unigram"])
def test_no_token_crosses_an_atom(tmp_path, model):
    result = trained(SMILES, model=model, pattern="smiles", special_tokens=["<pad>"])
    tokenizer = loaded(result, tmp_path)
    atoms = [*"CC(", "Cl", ")", "[nH]", "Br", *"#N", "%12"]
    # A unigram model may spell an atom with several tokens.
    pieces = [tokenizer.tokenize(atom) if model == "unigram" else [atom] for atom in atoms]
    assert tokenizer.tokenize("".join(atoms)) == [piece for own in pieces for piece in own]
    assert tokenizer.decode(tokenizer.encode("[NH4+]C#N[N]")) == "[NH4+]C#N[N]"
    assert tokenizer.encode("Z") == [tokenizer.unk_token_id]
    assert "Size the model for the smaller number" in result.warnings[0]


def test_wordpiece_spells_a_word_of_any_length(tmp_path):
    genes = ["".join(random.Random(size).choices("ACGT", k=size)) for size in (40, 101, 2500)]
    tokenizer = loaded(trained([{"text": gene} for gene in genes], model="wordpiece"), tmp_path)
    assert tokenizer.batch_decode(tokenizer(genes)["input_ids"], skip_special_tokens=True) == genes


def test_special_tokens_come_first_and_get_their_usual_roles(tmp_path):
    special = ["<|endoftext|>", "[CLS]", "[SEP]", "<tool>"]
    tokenizer = loaded(trained(special_tokens=special, pattern=r"\w|\s"), tmp_path)
    assert tokenizer.eos_token_id == 0
    ids = tokenizer.encode("ab<tool>日本")
    assert (ids[0], ids[3], ids[-1]) == (1, 3, 2)
    assert tokenizer.decode(ids) == "[CLS]ab<tool>日本[SEP]"


def test_max_rows_are_spread_through_the_split():
    result = trained([{"text": "aaaa"}] * 500 + [{"text": "bbbb"}] * 500, max_rows=10)
    assert result.counts["texts"] == 10
    assert {"aaaa", "bbbb"} <= json.loads(result.files["tokenizer.json"])["model"]["vocab"].keys()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"vocab_size": 100}, "alone are 259 tokens. Set vocab_size:"),
        ({"vocab_size": 4, "model": "unigram"}, "Set vocab_size:"),
        ({"vocab_size": 9, "model": "wordpiece"}, "Set vocab_size:"),
        ({"pattern": "("}, "pattern: this is not a regular expression"),
        ({"special_tokens": ["<a>", "<a>"]}, "give each token once"),
        ({"rows": [{"text": ""}]}, "has no text to learn from"),
    ],
)
def test_what_cannot_be_learnt_is_refused(settings, message):
    with pytest.raises(SeqassetsError, match=message):
        trained(**settings)
