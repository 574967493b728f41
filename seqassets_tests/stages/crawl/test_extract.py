import gzip
import json
import random
import re
from collections import Counter
from importlib import metadata

import pytest
import trafilatura
from lxml import etree, html

from seqassets.stages.crawl.quick_rules import RULE_LISTS, QuickRule, install

ARTICLE = "The river rose in the night, and by morning the fields lay under water. " * 5
PAGE = (
    "<html><body><nav><a href='/'>Home</a></nav>"
    f"<article><p>{ARTICLE}</p></article><footer>All rights reserved</footer></body></html>"
)


def restore_the_library_s_rules():
    for rules in RULE_LISTS:
        rules[:] = [rule.rule if isinstance(rule, QuickRule) else rule for rule in rules]


def runs_of_four(text):
    words = re.findall(r"\w+", text)
    return Counter(zip(words, words[1:], words[2:], words[3:], strict=False))


def f1(found, truth):
    """As the benchmark's authors score it: from the means of each page's precision and recall."""
    precision = recall = 0
    for url, text in truth.items():
        ours, theirs = runs_of_four(found.get(url, "")), runs_of_four(text)
        precision += (ours & theirs).total() / max(ours.total(), 1) / len(truth)
        recall += (ours & theirs).total() / max(theirs.total(), 1) / len(truth)
    return 2 * precision * recall / (precision + recall)


def test_real_pages_give_the_library_s_text_and_match_what_people_labelled(lab, data):
    lab.define(
        {"path": str(data / "text/warc/articles.warc.gz"), "shard_rows": 30},
        pages={"use": "extract", "column": "html"},
        quick={"use": "extract", "column": "html", "extractor": "resiliparse", "input": "raw"},
    ).build(workers=1)
    with gzip.open(data / "text/warc/articles.truth.jsonl.gz") as lines:
        truth = {row["url"]: row["text"] for row in map(json.loads, lines)}
    pages, quick = ({r["url"]: r["text"] for r in lab.rows(f"p/{n}")} for n in ("pages", "quick"))
    assert f1(pages, truth) >= 0.95
    assert f1(quick, truth) >= 0.85
    assert isinstance(RULE_LISTS[0][0], QuickRule)
    restore_the_library_s_rules()
    assert pages == {
        row["url"]: trafilatura.extract(row["html"], favor_precision=True, include_comments=False)
        for row in lab.rows("p/raw")
    }


def test_a_quick_rule_finds_what_the_library_s_own_does():
    restore_the_library_s_rules()
    draw = random.Random(0)
    tags = ["div", "section", "aside", "span", "ul", "list", "details", "a", "h1", "h2"]
    for rule in (rule for rules in RULE_LISTS for rule in rules):
        words = [*re.findall(r"[\w: -]+", rule.path), "Nav", "Comment", "comment", "plain", ""]
        words += ["mvp-post-add-box", "infinite-scroll"]
        names = [*re.findall(r"@([\w-]+)", rule.path), "class", "id", "title"]
        elements = [root := html.Element("body")]
        for _ in range(4000):
            attributes = {draw.choice(names): draw.choice(words) for _ in range(draw.randrange(3))}
            elements.append(html.Element(draw.choice(tags), attributes))
            draw.choice(elements[:-1]).append(elements[-1])
        assert QuickRule(rule)(root) == rule(root) != []
        assert QuickRule(rule)(root[0]) == rule(root[0])


@pytest.mark.parametrize("extractor", ["trafilatura", "resiliparse"])
def test_a_page_that_is_too_large_too_deep_or_without_text_is_set_aside(lab, extractor):
    pages = [
        PAGE,
        PAGE.replace(ARTICLE, ARTICLE * 25_000),
        "<div>" * 100_000 + PAGE + "</div>" * 100_000,
        # trafilatura would give the first paragraph, and lose the last without a word.
        f"<html><body><p>{ARTICLE}</p>{'<DIV>' * 300}{'</DIV>' * 300}<p>The end.</p>",
        PAGE.replace(ARTICLE, "<b>word</b> " * 26_000),
        "<html><body><script>go()</script></body></html>",
        None,
        # Tags in a script, and those that HTML lets stay open, are not nested.
        PAGE.replace("<nav>", f"<script>'{'<div>' * 400}'</script><nav>{'<li>a<br>' * 400}"),
        PAGE,
        "<html><body>" + "<div></span>" * 300 + ARTICLE,
    ]
    lab.write_rows("a.jsonl", [{"n": n, "html": page} for n, page in enumerate(pages, 1)])
    lab.define("a.jsonl", pages={"use": "extract", "column": "html", "extractor": extractor})
    lab.build(workers=1)
    assert lab.rows("p/pages") == [{"n": n, "text": ARTICLE.strip()} for n in (1, 8, 9)]
    reasons = lab.project.sql("select reason from rejects order by line")["reason"].to_pylist()
    assert " ".join(reasons) == "too_large too_deep too_deep too_large no_text empty too_deep"


def test_formatting_that_html5_would_nest_in_every_paragraph_is_too_deep(lab):
    pages = [
        "".join(f"<p><font size={n % kinds}>Word</p>" for n in range(999)) for kinds in (999, 2)
    ]
    lab.write_rows("a.jsonl", [{"html": page} for page in pages])
    lab.define("a.jsonl", pages={"use": "extract", "column": "html", "extractor": "resiliparse"})
    lab.build(workers=1)
    assert lab.version("pages").set_aside == {"too_deep": 1}
    assert [text.split() for text in lab.column("pages", "text")] == [["Word"] * 999]


def test_a_page_on_which_the_library_fails_is_set_aside(lab, monkeypatch):
    def extract(html, **options):
        if "fails" in html:
            raise RecursionError("too far")
        return "text"

    monkeypatch.setattr(trafilatura, "extract", extract)
    lab.write_rows("a.jsonl", [{"html": "<p>fails"}, {"html": PAGE}])
    lab.define("a.jsonl", pages={"use": "extract", "column": "html", "output": "html"})
    lab.build(workers=1)
    assert lab.rows("p/pages") == [{"html": "text"}]
    assert lab.version("pages").set_aside == {"unreadable": 1}


def test_a_page_whose_work_grows_with_the_square_is_set_aside_and_a_long_plain_one_is_not(lab):
    line = ARTICLE[:72]
    slow = [
        "<table>" + "<TR><TD ColSpan=1000 RowSpan=1000>a" * 300,
        "<table><tbody><tr>" + "<td>a" * 40_000,
        f"<div class=nav>Home</div>{ARTICLE}" * 5_000,
        "<div>" * 240 + "<p>a" * 40_000,
        "<p " + " ".join(f"a{n}" for n in range(20_000)) + f">{ARTICLE}",
    ]
    plain = [
        "<p>" + "".join(f"{n} <i>and</i> {line}<br>" for n in range(3_000)),
        "<table>" + "".join(f"<tr><td colspan=100>{n} {line}" for n in range(100)),
    ]
    lab.write_rows("a.jsonl", [{"html": f"<html><body>{page}"} for page in slow + plain])
    lab.define("a.jsonl", pages={"use": "extract", "column": "html"}).build(workers=1)
    assert [text.count("river") for text in lab.column("pages", "text")] == [3_000, 100]
    values = lab.project.sql("select value from rejects")["value"].to_pylist()
    assert [value.partition(" ")[2] for value in values] == ["steps, over max_steps"] * len(slow)


def test_rules_of_another_release_are_left_as_they_are():
    restore_the_library_s_rules()
    RULE_LISTS[0].append(etree.XPath(".//*[not(@class)]"))
    try:
        install()
        assert not any(isinstance(rule, QuickRule) for rules in RULE_LISTS for rule in rules)
    finally:
        RULE_LISTS[0].pop()


def test_another_release_of_the_extractor_makes_the_stage_due(lab, monkeypatch):
    installed = metadata.version

    def reasons(library, release):
        def version(name):
            if name == library and not release:
                raise metadata.PackageNotFoundError(name)
            return release if name == library else installed(name)

        monkeypatch.setattr(metadata, "version", version)
        return lab.reasons()

    lab.write_rows("a.jsonl", [{"html": PAGE}])
    lab.define("a.jsonl", pages={"use": "extract", "column": "html"}).build(workers=1)
    assert not reasons("resiliparse", "99")
    assert not reasons("trafilatura", None)
    assert "changed: trafilatura" in str(reasons("trafilatura", "2.4.99"))
