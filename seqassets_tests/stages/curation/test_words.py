"""Which spellings `near_dedupe` and `decontaminate` take for the same words."""
# ruff: noqa: RUF001

import random
import unicodedata

import pyarrow as pa
import pytest

from seqassets.stages.curation import minhash
from seqassets.testing import run_stage


def bands(texts):
    """Equal for texts that have the same words in the same order."""
    words = minhash.Words("text", threshold=0.9, action="drop", ngram=1000)
    return minhash.bands(pa.record_batch({"text": texts}), words)[0].tolist()


SAME = [
    ("Straße zum Fluß", "STRASSE ZUM FLUSS"),
    ("Işık İzmir'de", "IŞIK İZMİR'DE", "ışık izmir de"),
    ("ＧＰＵ　１２＋４", "gpu 12 + 4", "𝐆𝐏𝐔 12+4"),
    ("ｶﾞｲﾄﾞ ﾌﾞｯｸ", "ガイドブック"),
    ("the ﬁrst of\u00adfice", "\ufeffthe first\u00a0office\u200e"),
    ("السلام عليكم", "الســلام عليكم", "ﺍﻟﺴﻼﻡ ﻋﻠﻴﻜﻢ"),
    ("عل\u0651\u064eم", "عل\u064e\u0651م"),
    ("a well-known e-mail - so they say", "a well known e mail — so they say"),
    ('one - "first" it\'s', "one – “first” it’s"),
    ("wait--no (really)!", "wait, no: really"),
    ("x-y = -3", "x − y=−3", "$x - y = -3$"),
    ("a≠b", "a ≠ b"),
]  # fmt: skip
DIFFERENT = [
    ("वह दिन", "वह दान", "वह दीन", "वह दन"),
    ("ไม้ ป่า", "ไม่ ป่า", "ไม่ ป้า", "ไม ปา"),
    ("كَتَبَ", "كُتُب", "كُتِبَ"),
    ("סֵפֶר", "סָפַר", "סַפָּר"),
    ("ma", "má", "mà", "mả", "mã", "mạ"),
    ("かき", "かぎ", "がき"),
    tuple(f"7 {sign} 2" for sign in [*"+-*/^%<>=&|~×÷≤≥≠", "**", "//", "==", "!=", "<=", ""]),
    ("(1 + 2) * 3", "1 + (2 * 3)", "(1 + 2) × 3", "1 + 2 × 3"),
    ("return total", "return -total", "return !total", "return total--"),
    ("10²", "102", "10₂"),
    ("learn C", "learn C#", "learn C++"),
    ("for $5", "for €5", "for £5", "for 5%"),
    ("so 😀", "so 😡"),
    ("c1ccccc1", "C1CCCCC1", "CC(C)O", "CC(CO)", "C[C@H](N)O", "C[C@@H](N)O", "C" * 40, "C" * 42),
]  # fmt: skip


def test_spellings_that_read_the_same_are_the_same_and_others_are_not():
    assert [group for group in SAME if len(set(bands(list(group)))) != 1] == []
    assert [group for group in DIFFERENT if len(set(bands(list(group)))) != len(group)] == []


def test_every_character_is_the_same_decomposed_and_in_its_other_case():
    # The tables are those of Unicode 14, so the characters come from a release before that.
    old_category = unicodedata.ucd_3_2_0.category
    characters = [c for c in map(chr, range(0x30000)) if old_category(c) not in ("Cn", "Cs")]
    letters = [f"a{c}b z" for c in characters if unicodedata.category(c) in ("Lu", "Ll", "Lt")]
    assert bands([text.upper() for text in letters]) == bands(letters)
    texts = [f"a{c}b z" for c in characters if unicodedata.normalize("NFD", c) != c]
    assert bands([unicodedata.normalize("NFD", text) for text in texts]) == bands(texts)


@pytest.mark.parametrize(
    ("alphabet", "length"), [("ACDEFGHIKLMNPQRSTVWY", 120), ("ACGT", 400), ("ACGT", 50_000)]
)
def test_a_sequence_with_one_change_is_a_near_duplicate_and_another_is_not(alphabet, length):
    chance = random.Random(length)
    first, other = ("".join(chance.choices(alphabet, k=length)) for _ in range(2))
    changed = first[:60] + first[61:].lower() + "*"
    wrapped = "\n".join(other[start : start + 60] for start in range(0, length, 60))
    rows = [{"text": text} for text in (first, changed, other, wrapped)]
    assert run_stage("near_dedupe", rows, column="text").rows["text"].to_pylist() == [first, other]
