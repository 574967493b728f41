"""The addresses here are only text. Nothing connects to them."""

import gzip
import re
from collections import Counter
from pathlib import Path
from urllib.parse import urljoin, urlsplit

import pytest
from warcio.archiveiterator import ArchiveIterator

from seqassets.errors import SeqassetsError


def reasons(lab, addresses, **lists):
    """By address, why it is set aside, or None."""
    lab.write_rows("a.jsonl", [{"url": url} for url in addresses])
    for name, entries in lists.items():
        lab.write(f"{name}.txt", "\r\n".join(entries))
    files = {name: f"{name}.txt" for name in lists}
    lab.define("a.jsonl", allowed={"use": "url_filter", "column": "url", **files}).build(workers=1)
    rejects = lab.project.sql("select line, reason from rejects").to_pylist()
    found = {row["line"]: row["reason"] for row in rejects}
    return {url: found.get(line) for line, url in enumerate(addresses, 1)}


def test_a_domain_blocks_its_subdomains_and_nothing_else(lab):
    domains = [
        *("# good.test", "bad.co.test", "", " UPPER.test. ", "0.0.0.0 hosts.test # an ad server"),
        *("*.wild.test", "||ads.test^", "https://linked.test/", "bücher.test", "xn--caf-dma.test"),
        *("127.0.0.1", "good.test/one-page"),
    ]
    blocked = [
        *("http://bad.co.test", "https://a.b.BAD.co.test.:8080/x", "bad.co.test/x"),
        *("http://good.test:pw@bad.co.test/", "//upper.test?q", "http://hosts.test#a"),
        *("http://a.wild.test", "http://ads.test", "http://linked.test/a", "http://127.0.0.1:80/"),
        *("http://xn--bcher-kva.test/", "http://CAFÉ.test/"),
    ]
    allowed = [
        *("http://notbad.co.test", "http://co.test", "http://bad.co.test.good.test/", "no address"),
        *("http://good.test/bad.co.test", "http://bad.co.test@good.test", "http://[::1]/"),
        "http://good.test?to=a@bad.co.test",
    ]
    expected = dict.fromkeys(blocked, "blocked_domain") | dict.fromkeys(allowed) | {None: "empty"}
    assert reasons(lab, list(expected), domains=domains) == expected
    assert sum('such as "good.test/one-page"' in line for line in lab.said) == 1


def test_addresses_and_words(lab):
    expected = {
        "https://WWW.a.test/page/#top": "blocked_url",
        "http://a.test/page2": None,
        "http://a.test/Page": None,
        "http://b.test/?id=1": "blocked_url",
        "http://b.test/?id=12": None,
        "http://a.test/best-CASINO.html": "blocked_word",
        "http://a.test/free%20casino": "blocked_word",
        "http://a.test/sp%C3%A4m": "blocked_word",
        "http://a.test/casinos": None,
        "http://cheap.test/pills": "blocked_soft_word",
        "http://cheap.test/cheap": None,
        "http://a.test/myjack_pots": "blocked_subword",
    }
    lists = {
        "urls": ["a.test/page", "https://b.test/?id=1"],
        "words": ["Casino", "späm", "--"],
        "soft_words": ["cheap", "pills"],
        "subwords": [*(f"filler{n}" for n in range(600)), "jack pot", "--"],
    }
    assert reasons(lab, list(expected), **lists) == expected


def test_a_list_may_be_an_asset_and_a_change_to_it_rebuilds(lab):
    lab.write_rows("a.jsonl", [{"url": f"http://{name}.test/"} for name in "abc"])
    source = {"path": "list.csv.gz", "types": {"votes": "int64"}}
    stage = {"use": "url_filter", "column": "url", "domains": {"asset": "list/sure"}}
    lab.define_all(
        list={"source": source, "stages": {"sure": {"use": "filter", "where": "votes > 1"}}},
        p={"source": {"path": "a.jsonl"}, "stages": {"allowed": stage}},
    )
    for votes, left in ((1, "bc"), (2, "c")):
        lab.write("list.csv.gz", gzip.compress(b"domain,votes\na.test,5\nb.test,%d\n" % votes))
        lab.build_all(workers=1)
        assert lab.column("allowed", "url") == [f"http://{name}.test/" for name in left]


def test_it_needs_a_list(lab):
    lab.write("a.csv", "url\na.test\n")
    with pytest.raises(SeqassetsError, match="give it a file under one of: domains, urls"):
        lab.define("a.csv", allowed={"use": "url_filter", "column": "url"}).build()


@pytest.mark.filterwarnings("ignore:The 'registered_domain'")
def test_the_links_of_real_pages_fare_as_in_datatrove_apart_from_known_differences(lab, data):
    import datatrove
    from datatrove.data import Document
    from datatrove.pipeline.filters import URLFilter
    from tldextract import TLDExtract

    links = set()
    with (data / "text/warc/articles.warc.gz").open("rb") as file:
        for record in ArchiveIterator(file):
            if page := record.rec_headers.get("WARC-Target-URI"):
                found = re.findall(
                    r'href="((?:https?:/)?/[^"\s\[]+)"', record.raw_stream.read().decode()
                )
                links |= {page, *(urljoin(page, link) for link in found)}
    urls = sorted(links)
    hosts = sorted({urlsplit(url).hostname or "" for url in urls} - {""})
    assets = Path(datatrove.__file__).parent / "assets"
    names = {"words": "banned_words", "soft_words": "soft_banned_words"}
    names["subwords"] = "banned_subwords"
    lists = {key: (assets / f"{name}.txt").read_text().splitlines() for key, name in names.items()}
    lists["words"] += ["football", "trump"]
    lists["domains"] = [host.removeprefix("www.") for host in hosts[::9]]
    lists["urls"] = urls[::50]
    peer = URLFilter(
        extra_domains=lists["domains"],
        extra_urls=lists["urls"],
        use_integrated_lists=False,
        **{name: filter(None, lists[key]) for key, name in names.items()},
    )
    # With no address for a newer list of suffixes, it uses the one in its package.
    peer.tldextractor = TLDExtract(suffix_list_urls=(), cache_dir=None)

    def is_blocked(url):
        return peer.filter(Document("", "", metadata={"url": url})) is not True

    def bare(url):
        return re.sub(r"^https?://(www\.)?|/*(#.*)?$", "", url)

    listed, outcomes = set(map(bare, lists["urls"])), Counter()
    for url, reason in reasons(lab, urls, **lists).items():
        if bool(reason) == is_blocked(url):
            outcomes["both block" if reason else "both keep"] += 1
        elif reason == "blocked_domain":
            # datatrove looks up only the whole host and its registered domain, in their own case.
            host = urlsplit(url).hostname
            assert any(f".{host}".endswith(f".{domain}") for domain in lists["domains"]), url
            outcomes["below a listed subdomain"] += 1
        elif reason == "blocked_url":
            # datatrove compares addresses letter for letter.
            assert bare(url) in listed, url
            outcomes["another spelling of a listed address"] += 1
        else:
            # datatrove's words keep their capitals, and the 20 of a %20 before them.
            assert reason and is_blocked(re.sub("%..", "/", url).lower()), url
            outcomes["a word in capitals or after an escape"] += 1
    assert outcomes["both block"] > 500 and outcomes["both keep"] > 5000
    assert outcomes["both block"] + outcomes["both keep"] > 0.98 * len(urls)
