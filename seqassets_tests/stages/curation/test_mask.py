import gzip
import json
import re

import pyarrow.parquet as pq
import pytest
from datatrove.pipeline.formatters.pii import PIIFormatter

from seqassets import SeqassetsError
from seqassets.testing import run_stage

EMAIL, IP, IP6 = "email@example.com", "192.0.2.1", "2001:db8::1"
# datatrove's own replacements take turns, so its text for a page depends on the pages before.
datatrove = PIIFormatter(email_replacement=EMAIL, ip_replacement=IP).format


def masked(texts, **settings):
    found = run_stage("mask", [{"text": text} for text in texts], column="text", **settings)
    return found.rows["text"].to_pylist(), found.counts


def test_the_text_of_real_pages_is_masked_as_datatrove_masks_it(data):
    with gzip.open(data / "text/web/pages.jsonl.gz") as lines:
        texts = [json.loads(line)["text"] for line in lines]
    expected = [datatrove(text) if re.search(r"@|\d\.\d+\.\d", text) else text for text in texts]
    edited = sum(text != after for text, after in zip(texts, expected, strict=True))
    emails = "".join(expected).count(EMAIL)
    assert emails > 50 and masked(texts) == (expected, {"edited": edited, "edits_email": emails})


# What datatrove takes for an address in the markup of real pages, and `mask` does not.
NO_ADDRESSES = {
    "a key in a script, which datatrove takes from its base64 on": r"==\.[\w.]+@[\w.@]+",
    "an image for dense screens, which datatrove takes with its whole URL": r"@2x\.png",
    "numbers that would be a multicast group, which is nobody's": r"(?<!\d)224(\.\d+){3}",
    "more than four numbers, as in the path of a drawing": r"(?<!\d)\d+(\.\d+){4,}",
    "a number above 255, of which datatrove takes some digits": (
        r"(?<!\d)(?=(\d+\.){0,3}(25[6-9]|2[6-9]\d|[3-9]\d\d))\d+(\.\d+){3}"
    ),
}


def test_each_difference_from_datatrove_in_the_markup_of_real_pages_has_a_reason(data):
    with gzip.open(data / "text/warc/articles.warc.gz") as file:
        words = set(re.split(r'[\s"]', file.read().decode(errors="replace")))
    words = sorted(word for word in words if re.search(r"@|\d\.\d+\.\d+\.\d", word))
    own = dict(zip(words, masked(words)[0], strict=True))
    assert sum(word != own[word] == datatrove(word) for word in words) > 20
    differing = [word for word in words if own[word] != datatrove(word)]
    for reason, expression in NO_ADDRESSES.items():
        assert any(re.search(expression, word) for word in differing), reason
        differing = [re.sub(expression, " ", word) for word in differing]
    assert masked(differing)[0] == list(map(datatrove, differing))


AS_IN_DATATROVE = {
    "Ask a.b+c@mail.example.co.uk.": f"Ask {EMAIL}.",
    "<o'neil@x.ie>,b@y.org": f"<{EMAIL}>,{EMAIL}",
    "From 8.8.8.8. Or http://1.1.1.1:80/a": f"From {IP}. Or http://{IP}:80/a",
    "8.8.4.4-8.8.8.8, 服务器9.9.9.9上": f"{IP}-{IP}, 服务器{IP}上",
    "kernel: 8.8.8.8 at x.org/Whois/9.9.9.9": f"kernel: {IP} at x.org/Whois/{IP}",
    "10.0.0.1 192.168.1.1 127.0.0.1 255.255.255.0 100.64.0.1": None,
    "@handle, a@b, 3.14, 1.2.3, std::vector, 12:30:45, 2020:01:02, fe80::1, ::1": None,
    f"{EMAIL} {IP} {IP6}": None,
}
UNLIKE_DATATROVE = {
    # It misses IPv6, and addresses with letters outside ASCII or right after Chinese.
    "[2606:4700::1111]:443 2a00:1450:1:2:3:4:5:200e: up": f"[{IP6}]:443 {IP6}: up",
    "josé@müller.de иван@почта.рф": f"{EMAIL} {EMAIL}",
    "请联系li@mail.cn获取": f"请联系{EMAIL}获取",
    # It takes the rest of a URL along with an address.
    "x.org/join?to=a@b.org": f"x.org/join?to={EMAIL}",
    # It takes versions, names of images and multicast groups for somebody's address.
    "v1.2.3.4, Version: 2.6.32.5, Chrome/120.0.0.0, 4.1.0.2-beta, section 3.1.2.4": None,
    "react@16.8.0 logo@2x.png 224.0.0.251": None,
}


def test_addresses_are_masked_and_what_only_looks_like_one_stays():
    cases = {text: after or text for text, after in (AS_IN_DATATROVE | UNLIKE_DATATROVE).items()}
    counts = {"edited": 9, "edits_email": 7, "edits_ip": 9}
    assert masked([*cases, None, ""]) == ([*cases.values(), None, ""], counts)
    assert [text for text in cases if datatrove(text) != cases[text]] == list(UNLIKE_DATATROVE)
    assert masked(["a@b.org 8.8.8.8"], kinds=["ip"])[0] == [f"a@b.org {IP}"]


def test_masked_values_reach_no_later_row_reject_or_card(lab):
    texts = ["Zelda Quux, zq@secret.org, 555-0199", "Zelda Quux is at 93.184.216.34", "x555-0199"]
    lab.write_rows("a.jsonl", [{"text": text} for text in texts + texts[:2]])

    def build(name):
        patterns = {"phone": r"\b\d{3}-\d{4}", "name": {"find": name, "replace": r"\0"}}
        mask = {"use": "mask", "column": "text", "patterns": patterns}
        once = {"use": "dedupe", "column": "text"}
        lab.define({"path": "a.jsonl", "shard_rows": 2}, masked=mask, once=once).build(workers=2)
        return lab.column("once", "text")

    assert build("Nobody")[1] == f"Zelda Quux is at {IP}"
    assert build("Zelda Quux") == [rf"\0, {EMAIL}, [phone]", rf"\0 is at {IP}", "x555-0199"]
    counts = {"edits_email": 2, "edits_ip": 2, "edits_phone": 2, "edits_name": 4}
    assert lab.version("masked").counts == {"edited": 4, **counts}
    lab.project.push("p/once", lab.folder / "out")
    rejects = str(lab.project.sql("select * from rejects").to_pylist())
    card = (lab.folder / "out/README.md").read_text()
    assert EMAIL in rejects and "phone" in card
    assert not re.search(r"Zelda|secret\.org|555-0199|93\.184", rejects + card)


def test_stages_before_the_mask_quote_no_masked_value(lab):
    text = "Write to zq@secret.org, or call 555-0199"
    # The quote of this one ends inside the address.
    long = "word " * 34 + "zq@secret.org.example.net is the address"
    rows = [{"url": "http://bad.example/?to=zq@secret.org", "text": "a"}]
    rows += [{"url": "http://good.example", "text": own} for own in (text, text, long, long)]
    lines = "".join(f"{json.dumps(row)}\n" for row in rows)
    lab.write("a.jsonl", lines + '{"text": "from 93.184.216.34\n')
    lab.write("blocked.txt", "bad.example\n")
    lab.define(
        "a.jsonl",
        allowed={"use": "url_filter", "column": "url", "domains": "blocked.txt"},
        once={"use": "dedupe", "column": "text"},
        masked={"use": "mask", "column": "text", "patterns": {"phone": r"\d{3}-\d{4}"}},
    ).build(workers=1)
    project = lab.project
    project.push("p/masked", lab.folder / "out")
    rejects = [row["value"] for row in project.sql("from rejects order by line").to_pylist()]
    assert rejects[0] == f"http://bad.example/?to={EMAIL}"
    assert rejects[1].endswith(f"Write to {EMAIL}, or call [phone]")
    assert len(rejects) == 4 and IP in rejects[3]
    shown = [
        rejects,
        project.connect().sql("from origins").fetchall(),
        lab.json("sql", "from rejects"),
        [project.trace("p", line=line) for line in range(1, 7)],
        [file.read_text() for file in (lab.folder / "out").glob("*.*")],
        [pq.read_table(file).to_pylist() for file in (lab.folder / "out").rglob("*.parquet")],
    ]
    assert not re.search(r"zq@|555-0199|93\.184", str(shown))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kinds": []}, "nothing to mask"),
        ({"patterns": [r"\d+"]}, "give each expression a name"),
        ({"patterns": {r"\d+": "[number]"}}, "give each expression a name"),
        ({"patterns": {"number": r"\d*"}}, "where there is no text"),
        ({"patterns": {"number": r"(?<=a)\d"}}, "RE2's syntax"),
    ],
)
def test_settings_that_cannot_be_meant_are_refused(settings, message):
    with pytest.raises(SeqassetsError, match=message):
        masked(["text"], **settings)
