"""What a reader does with the report, in Chromium and in Firefox. One project serves them all."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from seqassets_tests.lab import Lab
from seqassets_tests.report import browsers

SECRET, PHONE = "ada.quist@wrenmail.org", "555-0142"
EMOJI = "10\u00a0km \U0001f469\u200d\U0001f52c \U0001fae8 \u0645\u06cc\u200c\u0631\u0648\u0645"
FLAG = "\U0001f3f4\U000e0067\U000e0062\U000e0077\U000e006c\U000e0073\U000e007f"
CHAT = [("user", "Hello?"), ("assistant", "Hi."), ("user", "And?"), ("assistant", "Yes.")] * 2


def words(name, count):
    return " ".join(f"{name}w{n}" for n in range(count))


def write_pages(lab):
    """Line n of 1 to 40 has n + 9 words of its own. The others are named where they are used."""
    a, b, c = (words(name, 60) for name in "abc")
    texts = [words(f"p{n}", n + 10) for n in range(40)]
    texts[0] = f"{EMOJI} {FLAG} a\u202eb {words('z', 3)}"
    texts[1] = f"Write to {SECRET} or {PHONE} {words('y', 3)}"
    texts += [f"{a} {b} {c}", f"{b} {a} {c} {words('c', 12)}"]
    texts += [f"{words(own, 40)}\nMail {SECRET} or call {PHONE}\nMenu" for own in "de"]
    texts += [words("long", 300)]
    rows = [{"url": f"http://127.0.0.1/{n + 1}/page", "text": t} for n, t in enumerate(texts)]
    lab.write_rows("pages.jsonl", rows[:44])
    lab.write_rows("more.jsonl", rows[44:])


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("reading"))
    write_pages(lab)
    sizes, noise = [30, 20, 10], np.random.default_rng(0).normal(0, 0.05, (60, 4))
    topics = np.repeat([0, 1, 2], sizes)
    vectors = (np.eye(4)[topics] + noise).astype(np.float32)
    table = {"text": [f"t{n}" for n in range(60)], "side": ["left", "right", "right"] * 20}
    table["embedding"] = pa.FixedSizeListArray.from_arrays(vectors.ravel(), 4)
    pq.write_table(pa.table(table), lab.folder / "v.parquet")
    lab.write_rows(
        "c.jsonl",
        [{"messages": [{"role": r, "content": c} for r, c in CHAT], "text": words("long", 300)}],
    )
    lab.write_rows("s.jsonl", [{"text": "x" * n} for n in range(1, 11)])
    off = dict.fromkeys(("min_stop_words", "min_word_length", "max_word_length"))
    gopher = {"min_words": 30, **off, "stop_words": words("stop", 40).split()}
    web = {
        "prose": {"use": "quality", "column": "text", "rules": ["gopher"], "gopher": gopher},
        "distinct": {"use": "near_dedupe", "column": "text"},
        "lines": {"use": "dedupe_lines", "column": "text"},
        "masked": {"use": "mask", "column": "text", "patterns": {"phone": r"555-\d{4}"}},
    }
    lab.write("mine.py", BREAKS)

    def define(least, breaks):
        stages = {
            "long": {"use": "filter", "column": "text", "min_length": least},
            "own": {"use": "mine:Odd", "most": 8 + breaks, "breaks": breaks},
            "last": {"use": "filter", "where": "length(text) < 7 and text <> 'xxx'"},
        }
        return lab.define_all(
            web={
                "source": {"path": ["pages.jsonl", "more.jsonl"], "shard_rows": 16},
                "stages": web,
            },
            v={"source": {"path": "v.parquet"}, "stages": {"topics": {"use": "cluster", "k": 3}}},
            c={"source": {"path": "c.jsonl"}},
            s={"source": {"path": "s.jsonl"}, "stages": stages},
        )

    define(2, False).build_all(workers=1)
    with pytest.raises(Exception, match="broken on purpose"):
        define(8, True).build_all("s", workers=1)
    lab.project.report().write(lab.folder / "report.html")
    return lab


BREAKS = """import pyarrow.compute as pc
from seqassets.stage_api import Limit, Stage


class Odd(Stage):
    most: int
    breaks: bool

    def build(self, task, out):
        assert not self.breaks, "broken on purpose"
        for batch in task.batches():
            sizes = pc.utf8_length(batch.rows["text"])
            out.write(*out.keep(batch, pc.less_equal(sizes, self.most), "wide", sizes))

    def reject_limits(self, schema):
        return [Limit("wide", "most", self.most, "the width")]
"""


@pytest.fixture(scope="module", params=[browsers.chromium, browsers.firefox])
def browser(request, tmp_path_factory):
    with request.param(tmp_path_factory.mktemp("browser")) as started:
        yield started


@pytest.fixture
def reader(report, browser):
    browser.open(report.folder / "report.html")
    return browser


def of(asset, selector=""):
    return f'[id="{asset}"] {selector}'


def test_a_row_is_looked_up_by_its_place_its_url_or_its_reason(reader):
    def found(query, source="web"):
        reader.type(of(f"{source}/raw/lookup", "input"), query)
        return reader.texts(of(f"{source}/raw/lookup", "summary :is(b, .state)"))

    assert found("pages.jsonl:20") == ["pages.jsonl, line 20", "gopher_short_doc in web/prose"]
    assert reader.texts(".results dd") == [
        "train row 19",
        "set aside as gopher_short_doc: 29 "
        "gopher.min_words sets 30 as the lower limit for the number of words.",
    ]
    assert found("http://127.0.0.1/45/page") == ["more.jsonl, line 1", "reached web/masked"]
    assert found("more.jsonl, line 1")[::2] == ["more.jsonl, line 1"]
    assert found("near_dup") == ["pages.jsonl, line 42", "near_duplicate in web/distinct"]
    assert found("pages.jsonl:45") == []
    reader.choose(of("web/raw/lookup", "select"), "url")
    assert found("near_dup") == []
    found("/page")
    assert reader.texts(of("web/raw/lookup", "[role=status]"))[0].startswith("45 found")


def test_a_threshold_comes_with_its_limit_its_chart_and_the_nearest_rows(reader):
    def shown(selector):
        return reader.texts(of("web/prose", f".reason {selector}"))

    assert shown(".bound p")[0] == (
        "gopher.min_words sets 30 as the lower limit for the number of words."
    )
    figures = list(map(int, shown(".figure")))
    assert figures[:6] == [29, 28, 27, 26, 25, 24] and figures[-1] < 12
    assert shown(".id")[0] == "url: http://127.0.0.1/20/page"
    assert shown(".prose")[0] == words("p19", 29)
    bars = reader.each(of("web/prose", ".bound rect"), "e.textContent")
    assert sum(int(bar.split()[1]) for bar in bars) == 20 and bars[-1] == "29: 1 row"
    places = reader.each(of("web/prose", ".bound :is(rect, .limit)"), "e.getBBox().x")
    assert places[-1] > places[-2]
    settings = reader.texts(of("web/prose", ".settings span"))
    assert {"gopher.min_words: 30", "gopher.max_words: 100000"} <= set(settings)
    assert any(setting.endswith('"stopw39"]') for setting in settings)


def test_stale_and_failed_stages_are_marked_and_keep_the_limits_of_their_build(reader):
    assert reader.texts(of("s/", ".funnel tr"))[1:] == [
        "long from raw 3 rows 7 set aside",
        "own from long failed Built from an earlier long, of 9 rows. 7 rows 2 set aside",
        "last from own stale As last built: 1 shard due. 4 rows 3 set aside",
    ]
    assert "broken on purpose" in reader.texts(of("s/own", ".failure"))[0]
    assert reader.texts(of("s/own", ":is(.bound div p, .figure)")) == [
        "most sets 8 as the upper limit for the width.",
        "9",
        "10",
    ]
    limit, *rest = reader.texts(of("s/last", ".reason :is(p:not(.axis), .figure, .word)"))
    assert re.fullmatch(r"where sets 7 as the upper limit for length\(.?text.?\)\.", limit)
    assert rest == ["7", "x" * 7, "8", "x" * 8, "These went for another cause:", "xxx"]


def test_edits_are_shown_and_nothing_that_was_masked(report, reader):
    assert reader.texts(of("web/lines", ".edits .tally")) == ["repeated_line 2 edits"]
    assert reader.texts(of("web/lines", ".edited del")) == [
        "Mail email@example.com or call [phone] Menu"
    ]
    assert reader.texts(of("web/masked", ".edited ins")) == ["email@example.com", "[phone]"]
    assert reader.texts(of("web/masked", "del")) == []
    page = (report.folder / "report.html").read_text()
    assert not re.search("quist|wrenmail|0142", page)


def test_pairs_tell_moved_text_from_repeated(reader):
    def marks(side, style):
        return " ".join(reader.texts(of("web/distinct", f".pairs td:nth-child({side}) {style}")))

    assert marks(2, ".repeated") == words("c", 12)
    assert {marks(2, ".moved"), marks(3, ".moved")} <= {words("a", 60), words("b", 60)}
    reader.click(of("web/distinct", ".pairs summary"))
    (whole,) = reader.texts(of("web/distinct", ".pairs td:nth-child(2) div"))
    assert whole == " ".join([*(words(name, 60) for name in "bac"), words("c", 12)])


def test_long_values_open_and_ordinary_characters_are_themselves(reader):
    cells = reader.each(of("web/raw", ".rows td:last-child > div"), "e.textContent")
    assert cells[0].startswith(f"{EMOJI} {FLAG} a\\u202eb")
    first = of("c/raw", ".rows td:last-child")
    assert "longw299" not in reader.texts(first)[0]
    reader.click(f"{first} summary")
    assert reader.texts(f"{first} div") == [words("long", 300)]


def test_a_conversation_has_a_turn_for_each_message(reader):
    turns = [" ".join(turn) for turn in CHAT]
    assert reader.texts(of("c/raw", ".turn")) == turns[:4]
    reader.click(of("c/raw", ".conversation summary"))
    assert reader.texts(of("c/raw", ".turn")) == turns
    assert "no labels" in reader.texts(of("c/raw", ".training"))[0]


def test_vectors_take_the_colours_of_a_column_and_clusters_show_typical_rows(report, reader):
    def colours():
        fills = reader.each(of("v/topics", "circle"), "getComputedStyle(e).fill")
        return [list(dict.fromkeys(fills)).index(fill) for fill in fills]

    assert colours() == [0] * 30 + [1] * 20 + [2] * 10
    reader.choose(of("v/topics", "select"), "side")
    assert colours() == [0, 1, 1] * 20
    assert reader.texts(of("v/topics", ".vectors .legend span")) == ["right", "left"]
    reader.choose(of("v/topics", "select"), "distance")
    assert np.bincount(colours()).tolist() == [12] * 5
    sizes = reader.texts(of("v/topics", ".clusters .count"))
    assert sizes == ["30 rows 50.0%", "20 rows 33.3%", "10 rows 16.7%"]
    nearest = sorted(report.rows("v/topics")[:30], key=lambda row: row["distance"])[:3]
    reader.click(of("v/topics", ".clusters summary"))
    assert reader.texts(of("v/topics", ".clusters td")) == [row["text"] for row in nearest]


def test_no_table_is_wider_than_a_phone(report, browser):
    browser.open(report.folder / "report.html", width=390)
    browser.type(".lookup input", "page")
    browser.each("details", "e.open = true")
    assert browser.run("window.innerWidth") == 390
    overflow = "e.scrollWidth > e.clientWidth + 1 && e.outerHTML.slice(0, 200)"
    assert not any(browser.each("html, .card:not(.graph), .scroll, .results", overflow))
    widths = browser.each(".prose > div, .pairs td > div", "e.getBoundingClientRect().width")
    assert min(filter(None, widths)) > 270
