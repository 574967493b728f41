import gzip
import zlib

import brotli
import pytest
from warcio.archiveiterator import ArchiveIterator

from seqassets.errors import SeqassetsError
from seqassets.sources.files import text_stream
from seqassets.sources.files.source_file import SourceFile
from seqassets.sources.reading import read_file
from seqassets.sources.settings import ReadSettings

PAGE = b"<html><p>The river rose in the night.</p></html>"


def record(block, kind="response", length=None, headers=""):
    return (
        f"WARC/1.0\r\nWARC-Type: {kind}\r\nWARC-Target-URI: <http://127.0.0.1/a>\r\n{headers}"
        "WARC-Date: 2024-01-02T03:04:05Z\r\nContent-Type: application/http; msgtype=response\r\n"
        f"Content-Length: {length or len(block)}\r\n\r\n"
    ).encode() + (block + b"\r\n\r\n")


def response(body=PAGE, *headers, status="200 OK", kind="text/html", **options):
    lines = [f"HTTP/1.1 {status}", *([f"Content-Type: {kind}"] if kind else []), *headers, "", ""]
    return record("\r\n".join(lines).encode() + body, **options)


def read(path, **settings):
    """By record number, each row or the reason why there is none."""
    fates = {}
    for chunk in read_file(SourceFile(path, path.name, "train", ReadSettings(**settings))):
        fates |= dict(zip(chunk.lines.tolist(), chunk.rows.to_pylist(), strict=True))
        fates |= {skipped.line: skipped.reason for skipped in chunk.skipped}
    assert sorted(fates) == list(range(1, len(fates) + 1))
    return [fates[number] for number in sorted(fates)]


def pages(lab, *records, **settings):
    fates = read(lab.write("a.warc", b"".join(records)), **settings)
    return [fate if isinstance(fate, str) else fate["html"] for fate in fates]


def test_real_files_give_the_records_that_warcio_finds(data):
    counts = {}
    for path in (data / "text/warc").glob("*.warc*"):
        expected = []
        with path.open("rb") as file:
            for each in ArchiveIterator(file):
                column = {"response": "html", "conversion": "text"}.get(each.rec_type)
                url, date = map(each.rec_headers.get, ("WARC-Target-URI", "WARC-Date"))
                content = column and each.content_stream().read().decode("utf-8-sig")
                row = {"url": url, "date": date, column: content}
                expected.append(row if column else "not a page")
        assert read(path) == expected, path.name
        counts[path.name] = len(expected) - expected.count("not a page")
    assert sorted(counts.values()) == [0, 1, 1, 1, 1, 100]


def test_only_html_with_status_200_is_a_row_and_it_traces_to_its_record(lab):
    records = [
        record(b"GET / HTTP/1.1\r\n\r\n", "request"),
        response(status="404 Not Found"),
        response(kind="image/png"),
        response(b" "),
        response(headers="WARC-Identified-Payload-Type: application/pdf\r\n"),
        response(b"%PDF", kind=None),
        response(kind=None),
        response(kind="Application/XHTML+xml"),
    ]
    lab.write("crawl/a.warc.gz", b"".join(map(gzip.compress, records)))
    lab.define("crawl").build()
    row = {"url": "http://127.0.0.1/a", "date": "2024-01-02T03:04:05Z", "html": PAGE.decode()}
    assert lab.rows("p/raw") == [row, row]
    reasons = lab.project.sql("select reason from rejects order by line")["reason"].to_pylist()
    assert reasons == ["not a page", "not status 200", "not HTML", "empty", "not HTML", "not HTML"]
    (source,) = lab.project.trace("p/raw", row=1)["sources"]
    assert (source["file"], source["line"]) == ("crawl/a.warc.gz", 8)


def test_a_wet_file_is_known_by_its_records_under_any_name(lab):
    content = record(b"about", "warcinfo") + record("Grüße\n".encode(), "conversion")
    for name in ("a.warc.wet", "b.warc", "c"):
        assert read(lab.write(name, content))[1]["text"] == "Grüße\n"


def test_chunking_and_compression_are_undone(lab):
    packed = gzip.compress(PAGE)
    chunked = b"5\r\n%s\r\n%x\r\n%s\r\n0\r\n\r\n" % (packed[:5], len(packed) - 5, packed[5:])
    both = ("Transfer-Encoding: chunked", "Content-Encoding: gzip")
    sound = [
        response(chunked, *both),
        response(PAGE, *both),
        response(packed, "content-encoding: x-gzip"),
        response(brotli.compress(PAGE), "Content-Encoding: br"),
        response(zlib.compress(PAGE), "Content-Encoding: deflate"),
        response(zlib.compress(PAGE, wbits=-15), "Content-Encoding: deflate"),
        response(PAGE, "Content-Encoding: UTF-8"),
        record(b"HTTP/1.0 200 OK\nContent-Type: text/html\n\n" + PAGE),
    ]
    assert pages(lab, *sound) == [PAGE.decode()] * len(sound)


def test_a_page_is_decoded_by_its_charset(lab):
    russian = "<p>Ночью река поднялась, и утром поля стояли под водой.</p>"
    cases = [
        (russian, "cp1251", "; charset=windows-1251"),
        (f'<meta charset="koi8-r">{russian}', "koi8-r", ""),
        (f'<meta content="text/html; charset=koi8-r">{russian}', "koi8-r", "; charset=utf-8"),
        (russian, "cp1251", ""),
        (russian, "utf-8", "; charset=ISO-8859-1"),
        (russian, "utf-16", ""),
        (russian, "utf-8-sig", "; charset=nonsense"),
        ("<p>“café”</p>", "cp1252", '; charset="iso-8859-1"'),
        ("<p>①川が増水した</p>", "cp932", "; charset=Shift_JIS"),
        ("<p>川が増水した</p>", "iso-2022-jp", "; charset=ISO-2022-JP"),
    ]
    records = [response(text.encode(code), kind=f"text/html{said}") for text, code, said in cases]
    assert pages(lab, *records) == [text for text, _, _ in cases]
    assert pages(lab, response("<p>река".encode()[:-1])) == ["<p>рек\ufffd"]


@pytest.mark.parametrize("block_bytes", [7, 1 << 20])
def test_a_broken_record_is_set_aside_and_its_neighbours_stay(lab, monkeypatch, block_bytes):
    monkeypatch.setattr(text_stream, "BLOCK_BYTES", block_bytes)
    broken = {
        response(length=60): "malformed",
        response(length=150): "malformed",
        response(length=9000): "malformed",
        response(length="many"): "malformed",
        b"no header\r\n" * 7000: "malformed",
        record(b"no status line\r\n\r\n" + PAGE): "malformed",
        response(gzip.compress(PAGE)[:-12], "Content-Encoding: gzip"): "malformed",
        response(b"99\r\nshort", "Transfer-Encoding: chunked"): "malformed",
        response(b"\xff" * 50, "Content-Encoding: br"): "malformed",
        response(PAGE * 3000): "too large",
        response(gzip.compress(PAGE * 3000), "Content-Encoding: gzip"): "too large",
        response(brotli.compress(PAGE * 3000), "Content-Encoding: br"): "too large",
    }
    # Its text has a header too, which must not be taken for a record's.
    page = b"<pre>\r\n\r\n" + record(b"quoted") + b"</pre>"
    for each, reason in broken.items():
        found = pages(lab, response(page), each, response(), max_record_bytes=100_000)
        assert found == [page.decode(), reason, PAGE.decode()], each[:300]


def test_a_cut_off_file_is_an_error_wherever_the_cut_is(lab):
    first = response()
    for size in range(1, len(first) - 4):
        with pytest.raises(SeqassetsError, match=r"a\.warc ends in the middle of record 2"):
            pages(lab, first, first[:size])
    with pytest.raises(SeqassetsError, match="middle of record 1"):
        pages(lab, first[:-9], max_record_bytes=50)
    with pytest.raises(SeqassetsError, match="cut-off or damaged gzip"):
        read(lab.write("a.warc.gz", gzip.compress(first) + gzip.compress(first)[:-20]))
    with pytest.raises(SeqassetsError, match="has no bytes"):
        pages(lab)
    with pytest.raises(SeqassetsError, match="not a WARC file"):
        pages(lab, PAGE)
