import gzip
import hashlib
import json
import random
import re

import pytest
import yaml

from seqassets.errors import SeqassetsError

STAGE = {"use": "quality", "column": "text"}


def verdicts(lab):
    """For each line of the source: the reason and the value, or `kept` and the text."""
    query = "select line, reason, value from rejects where asset = 'p/good'"
    rejects = {row["line"]: row for row in lab.project.sql(query).to_pylist()}
    kept = iter(lab.column("good", "text") if lab.version("good").rows else [])
    return [
        (rejects[line]["reason"], rejects[line]["value"])
        if line in rejects
        else ("kept", next(kept))
        for line in range(1, lab.version("raw").rows + 1)
    ]


def judged(lab, texts, **settings):
    lab.write_rows("a.jsonl", [{"id": n, "text": text} for n, text in enumerate(texts)])
    lab.define("a.jsonl", good={**STAGE, **settings}).build(workers=1)
    return verdicts(lab)


def test_real_pages_get_the_verdicts_and_edits_that_datatrove_gave_them(lab, data):
    lab.define(data / "text/web/pages.jsonl.gz", good=STAGE).build(workers=1)
    expected = map(json.loads, (data / "text/web/verdicts.jsonl").read_text().splitlines())
    pairs = list(zip(verdicts(lab), expected, strict=True))
    same_fate = sum((own[0] == "kept") == (theirs["verdict"] == "kept") for own, theirs in pairs)
    same_reason = sum(own[0] == theirs["verdict"] for own, theirs in pairs)
    assert same_fate >= 0.99 * len(pairs) and same_reason >= 0.99 * len(pairs)
    for (reason, text), theirs in pairs:
        if reason == theirs["verdict"] == "kept":
            assert hashlib.sha256(text.encode()).hexdigest().startswith(theirs["sha256"])


def words(count, seed=0, letters=5):
    chance = random.Random(seed)
    return " ".join("".join(chance.choices("bcdfghklmnprvwz", k=letters)) for _ in range(count))


def lines(count, form="{} of the {}.", length=6, seed=0):
    starts = range(1000 * seed, 1000 * seed + 2 * count, 2)
    return "\n".join(form.format(words(length, n), words(length, n + 1)) for n in starts)


GOOD = (
    lines(3, "{} the {}.")
    + "\n"
    + lines(3, "{} of {}.", seed=1)
    + "\n"
    + lines(6, "{} {}.", seed=2)
)
LONG = words(40, 77)
PAGES = {
    "kept": GOOD,
    "dup_para_frac": "one\n\n" * 5 + GOOD,
    "dup_para_char_frac": f"{LONG}\n\n" * 3 + GOOD.replace("\n", "\n\n"),
    "dup_line_frac": "one\n" * 9 + GOOD,
    "dup_line_char_frac": f"{LONG}\n" * 3 + GOOD,
    "top_2_gram": "buy now " * 50 + GOOD,
    "top_3_gram": "buy it now " * 24 + GOOD,
    "top_4_gram": "do buy it now " * 15 + GOOD,
    "duplicated_5_n_grams": f"{LONG} " * 3 + GOOD,
    "duplicated_10_n_grams": f"{words(30, 77)} " * 2 + GOOD + "\n" + words(22, 78),
    "gopher_short_doc": words(49),
    "gopher_below_avg_threshold": words(99, letters=2),
    "gopher_above_avg_threshold": words(99, letters=11),
    "gopher_too_many_hashes": lines(12, "#{} #{}", 3),
    "gopher_too_many_ellipsis": lines(12, "{}... {}… here", 3),
    "gopher_too_many_bullets": lines(12, " • {} {}"),
    "gopher_too_many_end_ellipsis": lines(12, "{} {}... "),
    "gopher_below_alpha_threshold": lines(20, "({}), {}!", 3),
    "gopher_enough_stop_words": lines(12, "{} The the {}."),
    "lorem_ipsum": f"{GOOD}\nSome Lorem Ipsum here.",
    "curly_bracket": f"{GOOD}\nint main() {{",
    "too_few_sentences": f"Mr. Lee of the U.S. left at 9 a.m. today. {words(60)}! Why?! No.",
    "line_punct_ratio": GOOD.replace(".", ""),
    "short_line_ratio": GOOD + "\n" + lines(30, "{} {}.", 2, seed=5),
    "char_dup_ratio": GOOD + "\nRead more about it here." * 2,
    "list_ratio": "\n".join(
        ["Of the best of all:", *(words(3, n, 10) + "." * (n % 7 == 0) for n in range(99))]
    ),
}
EDITED = (
    f"  Home | News\n\n{GOOD}\nPlease enable JavaScript {{now}}.\nRead our Privacy Policy first.\n"
    f"It is so[12][citation needed] in [a] book[edit].\u2028A {'x' * 1001} word.\n{words(60, 99)}\n"
)


def test_each_rule_fires_on_a_page_made_for_it(lab):
    assert [why for why, _ in judged(lab, PAGES.values())] == list(PAGES)


def test_c4_removes_lines_and_citations(lab):
    left = f"{GOOD}\nIt is so in [a] book."
    whole = f"Home | News\n{left}\n{words(60, 99)}"
    assert judged(lab, [EDITED, GOOD]) == [("kept", whole), ("kept", GOOD)]
    assert lab.version("good").counts == {
        "edited": 1,
        "edits_c4_blank_line": 1,
        "edits_c4_citation": 3,
        "edits_c4_javascript": 1,
        "edits_c4_long_word": 1,
        "edits_c4_policy": 1,
        # The first line is indented, one ends in a rare break, and the page ends in a break.
        "edits_c4_space": 3,
    }
    assert judged(lab, [EDITED], c4={"end_punctuation": True}) == [("kept", left)]


def test_dclm_removes_lines_and_phrases_and_the_pages_that_lose_too_much(lab):
    long = "Sign-in is what this line of more than ten words is about"
    stay = ["NASA and ESA agree", "12 34", "3 likes for you", "3likes here", long, "", "An end."]
    go = ["ÜBER UNS", "2024", "(1.2K Views)", "3 likes", "Menu", "  ", "Read more..."]
    cut = ["SIGN-in to vote", "You have 2 items in cart now", "It rained. Read more…"]
    left = ["to vote", "You have 2 now", "It rained."]
    body = lines(40)
    page = "\n".join(["", body, *go, *cut, "", "", "", *stay, ""])
    short = f"{words(18)}\nHOME PAGE"
    found = judged(lab, [page, body, short, "Menu"], rules=["dclm"])
    assert found == [
        ("kept", "\n".join([body, *left, "", *stay])),
        ("kept", body),
        ("dclm_removed_words", "0.1"),
        ("dclm_removed_words", "1"),
    ]
    kinds = {"uppercase": 1, "numeric": 1, "counter": 2, "short_line": 1, "blank_line": 3}
    kinds |= {"phrase": 4, "space": 1}
    counts = {f"edits_dclm_{kind}": count for kind, count in kinds.items()}
    assert lab.version("good").counts == {"edited": 1, **counts}
    loose = {"max_removed_words": None}
    found = judged(lab, [short, "Menu", FOREIGN["zh"]], rules=["dclm"], dclm=loose, language="zh")
    assert found == [("kept", words(18)), ("empty", None), ("kept", FOREIGN["zh"])]


def dclm_plainly(text):
    nouns = "likes|shares|comments|retweets|reposts|quotes|bookmarks|(up|down)votes|downloads|views"
    counter = rf"(?i)\W*\d[\d,.]*[kmb]?\s+({nouns}|followers)\W*"
    phrases = r"(?i) ?items in cart| ?read more(\.\.\.|…)$|^sign-in ?"
    kept = []
    for line in re.sub("\n{3,}", "\n\n", text.replace("\r\n", "\n")).split("\n"):
        length, is_shouted = len(line.split()), 2 * sum(map(str.isupper, line)) > len(line)
        left = re.sub(phrases, "", line) if length <= 10 else line
        goes = is_shouted or length < 2 or re.fullmatch(counter, line) or not left.strip()
        kept += [] if line and goes else [left]
    return "\n".join(kept).strip()


def test_dclm_edits_real_pages_as_a_plain_loop_does(lab, data):
    with gzip.open(data / "text/web/pages.jsonl.gz") as file:
        texts = [json.loads(line)["text"] for line in file]
    found = judged(lab, texts, rules=["dclm"], dclm={"max_removed_words": None})
    assert [text or "" for _, text in found] == list(map(dclm_plainly, texts))


def test_the_value_is_the_figure_that_broke_the_rule_or_else_the_line(lab):
    reasons = ["gopher_short_doc", "dup_line_frac", "line_punct_ratio", "curly_bracket"]
    found = judged(lab, [*(PAGES[reason] for reason in reasons), "", None, GOOD])[:-1]
    # Of 21 lines 8 repeat, and the figure is rounded away from the limit.
    values = ["49", "0.381", "0", "int main() {"]
    assert found == [*zip(reasons, values, strict=True), ("empty", None), ("empty", None)]


def test_thresholds_can_be_moved_or_turned_off_and_only_c4_edits(lab):
    texts = [words(49), words(19), words(99, letters=11), EDITED.replace("\n", "\r\n")]
    gopher = {
        "min_words": 20,
        "max_word_length": None,
        "min_stop_words": 0,
        "min_alphabetic_words": 0.5,
    }
    found = judged(lab, texts, rules=["gopher"], gopher=gopher)
    assert found == [
        ("kept", texts[0]),
        ("gopher_short_doc", "19"),
        *(("kept", t) for t in texts[2:]),
    ]


def test_windows_line_ends_change_no_verdict(lab):
    text = GOOD.replace("\n", "\n\n")
    assert judged(lab, [text, text.replace("\n", "\r\n")]) == [("kept", GOOD)] * 2


def test_other_splits_are_left_as_they_are(lab):
    lab.write_rows("a.jsonl", [{"text": text} for text in (EDITED, "Short.")])
    source = {"path": {"train": "a.jsonl", "valid": "a.jsonl"}}
    lab.define(source, good={**STAGE, "only_splits": ["train"]}).build()
    assert len(lab.column("good", "text")) == 1
    assert lab.column("good", "text", "valid") == [EDITED, "Short."]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rules": ["c4"], "gopher": {"min_words": 9}}, "gopher: has no effect unless rules"),
        ({"gopher": {"min_word": 9}}, "min_words"),
        ({"gopher": {"max_words": 9}}, "no page could pass"),
        ({"gopher": {"stop_words": ["der"]}}, "so few stop_words"),
        ({"fineweb": {"max_short_lines": 67}}, "max_short_lines"),
    ],
)
def test_settings_that_cannot_be_meant_are_refused(lab, settings, message):
    with pytest.raises(SeqassetsError, match=message):
        judged(lab, [GOOD], **settings)


def prose(letters, word_length, space, stop, count=12):
    """Made-up sentences in a script, one a line."""
    chance = random.Random(0)
    syllables = letters.split()
    word = lambda: "".join(chance.choices(syllables, k=word_length))  # noqa: E731
    return "\n".join(space.join(word() for _ in range(12)) + stop for _ in range(count))


FOREIGN = {
    "fi": "Se on ja oli. " + prose("ka lo mi su te va", 6, " ", "."),
    "ko": "책을 학교에 " + prose("가 나 다 라 마 바 사 아 자 차", 2, " ", "."),
    "ta": prose("கா கி மு லை வோ டு", 3, " ", "."),
    "am": prose("ቀ ለ መ ረ ሰ በ ተ", 4, " ", "።"),
    "zh": "我的是" + prose(" ".join(map(chr, range(0x4E00, 0x4F00))), 2, "", "。"),
    "th": "และที่" + prose("ก่ ขี ค ง จุ ด ต น บ ม ย ร ล ว ส", 4, "", ""),
}


def test_prose_in_other_languages_is_kept_whole_and_their_junk_is_not(lab):
    rows = [("en", GOOD), *FOREIGN.items(), ("eng_Latn", FOREIGN["ko"]), (None, FOREIGN["fi"])]
    rows += [(code, text.partition("\n")[0]) for code, text in FOREIGN.items()]
    rows += [("zh", FOREIGN["zh"][:24] * 30), ("en", GOOD)]
    lab.write_rows("a.jsonl", [{"text": text, "language": code} for code, text in rows])
    gopher = {"stop_words_by_language": {"ta": [], "am": []}}
    lab.define("a.jsonl", good=STAGE | {"gopher": gopher}).build(workers=1)
    found = verdicts(lab)
    assert [*found[:7], found[-1]] == [("kept", text) for _, text in [*rows[:7], rows[-1]]]
    assert [why for why, _ in found[7:9]] == [
        "gopher_below_avg_threshold",
        "gopher_above_avg_threshold",
    ]
    assert all(why != "kept" for why, _ in found[9:-1])


def test_pages_that_are_not_english_stop_the_build_until_their_language_is_named(lab):
    texts = [FOREIGN["fi"], FOREIGN["zh"], GOOD]
    with pytest.raises(SeqassetsError, match=r"2 of the first 3 pages .* language: de"):
        judged(lab, texts)
    assert [why == "kept" for why, _ in judged(lab, texts, language="en")] == [False, False, True]
    assert judged(lab, texts, language="fi")[0] == ("kept", texts[0])
    own_words = judged(lab, texts, language="fi", gopher={"stop_words": ["of", "the"]})
    assert [why for why, _ in own_words] == ["gopher_enough_stop_words"] * 2 + ["kept"]


def test_a_page_needs_the_stop_words_of_its_own_language(lab):
    bare, chinese = lines(12, "{} {}."), prose("山 水 木 林 森 石 田 鸟 鱼 马 牛 羊", 2, "", "。")
    german, french = f"Es ist gut und schön. {bare}", f"Il est dans une ville. {bare}"
    rows = [("de", german), ("fr", french), ("deu_Latn", german), ("fr-CA", french)]
    rows += [("zh", f"我的是{chinese}"), ("ceb", f"Kini ang mga balay. {bare}")]
    rows += [("de", french), ("fr", bare), ("en", german), ("zh", chinese), ("ceb", german)]
    lab.write_rows("a.jsonl", [{"text": text, "language": code} for code, text in rows])
    own = {"rules": ["gopher"], "gopher": {"stop_words_by_language": {"ceb": ["ang", "mga"]}}}
    lab.define("a.jsonl", good=STAGE | own).build(workers=1)
    assert [why for why, _ in verdicts(lab)] == ["kept"] * 6 + ["gopher_enough_stop_words"] * 5


@pytest.mark.parametrize("rows_before", [0, 250])
def test_a_language_without_stop_words_stops_the_build_with_lines_that_mend_it(lab, rows_before):
    rows = [("en", GOOD)] * rows_before + [("ta", FOREIGN["ta"]), ("hin_Latn", FOREIGN["fi"])]
    lab.write_rows("a.jsonl", [{"text": text, "language": code} for code, text in rows])
    with pytest.raises(SeqassetsError, match="none are known for hin_Latn, ta") as stopped:
        lab.define("a.jsonl", good=STAGE).build(workers=1)
    remedies = re.findall(r"gopher: \{.*\}", str(stopped.value))
    assert len(remedies) == 2
    for remedy in remedies:
        lab.define("a.jsonl", good=STAGE | yaml.safe_load(remedy)).build(workers=1)
        assert lab.column("good", "text") == [text for _, text in rows]
