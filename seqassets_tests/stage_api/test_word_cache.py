"""Texts that are encoded a word at a time get the ids that `tokenizers` gives them whole."""

import gzip
import json
import random

import numpy as np
import pyarrow as pa
import pytest
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers

from seqassets.stage_api import StoredTokenizer, fast_tokenizer
from seqassets.stage_api.fast_tokenizer import FastTokenizer
from seqassets.stage_api.lost_characters import LostText
from seqassets.stage_api.tokenizer_steps import KNOWN_PATTERNS, word_cuts
from seqassets.store.layout import Store

BERT, T5 = "google-bert/bert-base-uncased", "google-t5/t5-small"
PIECES = [
    *"aAsS'1½!.,”/<{Σς漢한é\u0301¨\ufb01🙂",
    *"      \n\n\r\t\xa0\u3000\u200b\u200d\ufeff\ufffd\u2581\u0d4e\u0600\0\x1f\x85",
    *("ll", " the", "[MASK]", "</s>", "<mask>", "<|endoftext|>", "a" * 15, "b" * 120),
]


def awkward(count):
    rng = random.Random(0)
    return ["".join(rng.choices(PIECES, k=rng.randrange(14))) for _ in range(count)]


def pages(data, step):
    with gzip.open(data / "text/web/pages.jsonl.gz") as file:
        return [json.loads(line)["text"][:3000] for line in file][::step]


def stored(backend, **facts):
    return StoredTokenizer(name="t", definition=backend.to_str(), vocab_size=1, **facts)


def cuts_of(backend):
    return word_cuts(json.loads(backend.to_str()), backend)


def check(backend, texts, tmp_path):
    backend.no_truncation()
    expected = [row.ids for row in backend.encode_batch_fast(texts, add_special_tokens=False)]
    tokenizer, column = FastTokenizer(stored(backend), Store(tmp_path)), pa.array(texts)
    # In the second round the words are known, and the column is a slice.
    for start in (0, 1):
        ids, offsets = tokenizer.encode(column[start:])
        rows = np.split(ids, offsets[1:-1])
        for text, row, right in zip(texts[start:], rows, expected[start:], strict=True):
            assert row.tolist() == right, ascii(text)


def made(normalizer, *steps, added=()):
    """Neighbours merge where they can, so the ids change wherever a text is wrongly cut."""
    letters = sorted({*pre_tokenizers.ByteLevel.alphabet(), *"".join(PIECES)})
    merges = [pair for a in " ▁ĠĊ\na!" for b in letters for pair in ((b, a), (a, b))]
    tokens = dict.fromkeys(["<unk>", *letters, *map("".join, merges)])
    vocabulary = {token: number for number, token in enumerate(tokens)}
    backend = Tokenizer(models.BPE(vocabulary, list(dict.fromkeys(merges)), unk_token="<unk>"))
    backend.normalizer = normalizer
    backend.pre_tokenizer = pre_tokenizers.Sequence(list(steps))
    backend.add_tokens([AddedToken("<mask>", lstrip=True, normalized=False), *added])
    return backend


def to_bytes(prefix=False, regex=True):
    return pre_tokenizers.ByteLevel(add_prefix_space=prefix, use_regex=regex)


def split(pattern):
    return pre_tokenizers.Split(Regex(pattern), "isolated")


def like_sentencepiece(first):
    tidy = [normalizers.Strip(left=False), normalizers.Replace(Regex(" {2,}"), " ")]
    return made(normalizers.Sequence([first, *tidy]), pre_tokenizers.Metaspace())


KNOWN = {
    "BERT": lambda: Tokenizer.from_pretrained(BERT),
    "T5": lambda: Tokenizer.from_pretrained(T5),
    "RoBERTa": lambda: Tokenizer.from_pretrained("FacebookAI/roberta-base"),
    "prefix space": lambda: made(normalizers.NFKC(), to_bytes(prefix=True)),
    "digits": lambda: made(None, pre_tokenizers.Digits(), to_bytes(), added=["ll", "la"]),
    "tokens that overlap": lambda: made(None, to_bytes(), added=["a<"]),
    "tokens of spaces": lambda: made(None, to_bytes(), added=["  ", "\n\n"]),
    "lower case": lambda: made(normalizers.Lowercase(), pre_tokenizers.Whitespace(), added=["aa"]),
    "precompiled": lambda: like_sentencepiece(Tokenizer.from_pretrained(T5).normalizer),
    "no accents": lambda: like_sentencepiece(
        normalizers.Sequence([normalizers.Nmt(), normalizers.NFKD(), normalizers.StripAccents()])
    ),
    **{
        name: lambda pattern=pattern: made(normalizers.NFC(), split(pattern), to_bytes(regex=False))
        for name, pattern in KNOWN_PATTERNS.items()
    },
}


@pytest.mark.parametrize("name", KNOWN)
def test_known_tokenizers_agree_on_real_and_awkward_text(data, tmp_path, name):
    backend = KNOWN[name]()
    # Every character at which a text is cut is tried, but for most of Hangul.
    ends = [chr(code) for code in np.flatnonzero(cuts_of(backend).ends_word[:0xAC40])]
    assert {"a", "!", "”", "я"} <= set(ends)
    at_each_end = [f"a {end} a{end}  {end}\na{end} \u0301" for end in ends]
    check(backend, [*pages(data, 40), *awkward(3000), *at_each_end], tmp_path)


UNKNOWN = {
    "no division": lambda: made(None, pre_tokenizers.Metaspace(split=False)),
    "bytes without a pattern": lambda: made(None, to_bytes(regex=False)),
    "another pattern": lambda: made(None, split(r"\S+\s*"), to_bytes(regex=False)),
    "a prefix": lambda: made(normalizers.Prepend("a"), to_bytes()),
    "stripping": lambda: made(normalizers.Strip(), to_bytes()),
    "replacing": lambda: made(normalizers.Replace("a a", "!"), to_bytes()),
    "a token of two words": lambda: made(None, to_bytes(), added=["a a"]),
    "a token that takes spaces": lambda: made(
        None, to_bytes(), added=[AddedToken("!", rstrip=True)]
    ),
    "a token that stands alone": lambda: made(
        None, to_bytes(), added=[AddedToken(" the", single_word=True)]
    ),
}


@pytest.mark.parametrize("name", UNKNOWN)
def test_other_tokenizers_get_whole_texts(tmp_path, name):
    backend = UNKNOWN[name]()
    assert cuts_of(backend) is None
    check(backend, ["a a! the", "a the"], tmp_path)


def test_a_full_cache_starts_afresh_and_threads_keep_the_order(data, tmp_path, monkeypatch):
    monkeypatch.setattr(fast_tokenizer, "_CACHE_BYTES", 1000)
    monkeypatch.setattr(pa, "cpu_count", lambda: 3)
    check(Tokenizer.from_pretrained(BERT), ["", *pages(data, 4), "", ""], tmp_path)


@pytest.mark.parametrize(("name", "from_left"), [(BERT, False), (T5, False), (T5, True)])
def test_judging_unknown_tokens_by_word_spares_work_and_changes_nothing(tmp_path, name, from_left):
    facts = stored(Tokenizer.from_pretrained(name), truncates_left=from_left)
    tokenizer, rng = FastTokenizer(facts, Store(tmp_path)), random.Random(0)
    words = [*["some", "words", "and,", "a"] * 4, "🙂", "ᚠᚢᚦ", "aᚠ", "{x}", "\u200b", "\n"]
    texts = pa.array(" ".join(rng.choices(words, k=rng.randrange(1, 60))) for _ in range(300))
    ids, offsets = tokenizer.encode(texts)
    rows = [row[-40:] if from_left else row[:40] for row in np.split(ids, offsets[1:-1])]
    cut = np.concatenate(rows), np.cumsum([0, *map(len, rows)])
    by_word, whole = LostText(facts, None, tokenizer.words), LostText(facts, None, None)
    again, encode = [], by_word._unknown_text
    by_word._unknown_text = lambda *given: again.append(given) or encode(*given)
    for share in (None, 0, 0.05, 0.2):
        again.clear()
        expected = whole.unknown_tokens(texts, cut, share)
        assert by_word.unknown_tokens(texts, cut, share).tolist() == expected.tolist()
        assert 0 < expected.sum() < len(texts)
    assert len(again) < len(texts) / 4
