import gzip
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seqassets import SeqassetsError
from seqassets_tests.sources.reading import read

TEXT = ">sp|P1|A_HUMAN A protein, β form\nMKV\nlaa*\n\n>b\nAC-GT\n"
ROWS = [
    {"id": "sp|P1|A_HUMAN", "description": "A protein, β form", "sequence": "MKVlaa*"},
    {"id": "b", "description": None, "sequence": "AC-GT"},
]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.fasta", TEXT),
        ("a.FA", TEXT.rstrip()),
        ("a.faa.gz", gzip.compress(TEXT.encode())),
        ("a.fna", TEXT.replace("\n", "\r\n").encode("utf-8-sig")),
        ("a.fa", TEXT.replace("\n", "\r\n").encode("utf-16")),
        ("a.fa", TEXT.replace("\n", " \t\n").replace("MKV", " M KV").replace(">b", "> b")),
        ("a.fa", TEXT.replace("\n\n", "\n; a comment\n")),
    ],
)
def test_files_as_people_save_them_give_the_same_rows(tmp_path, name, content):
    result = read(tmp_path / name, content)
    assert (result.rows, result.lines, result.skipped) == (ROWS, [1, 5], [])


def test_bad_records_are_set_aside_with_their_lines(tmp_path):
    result = read(tmp_path / "a.fa", ">none\n>numbered\n1 ACGT\n>joined\nAC>c\nGT\n>good\nA\n")
    assert (result["id"], result.lines) == (["good"], [7])
    assert [(s.line, s.reason, s.value, s.malformed) for s in result.skipped] == [
        (1, "empty", "no sequence: >none", False),
        (2, "malformed", "a sequence has no '1': >numbered", True),
        (4, "malformed", "a sequence has no '>': >joined", True),
    ]


def test_another_format_and_a_record_over_the_limit_are_errors(tmp_path):
    with pytest.raises(SeqassetsError, match=r'a\.fa, line 2: "@read1" .* not FASTA'):
        read(tmp_path / "a.fa", "\n@read1\nACGT\n+\n>>>>\n")
    for block_bytes in (8, 1 << 20):
        with pytest.raises(SeqassetsError, match=r"line 3 starts a record over.*max_record_bytes"):
            text = ">a\nA\n>b\n" + "ACGT\n" * 300
            read(tmp_path / "a.fa", text, max_record_bytes=100, block_bytes=block_bytes)


def plainly_read(text):
    records = []
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if line.startswith(">"):
            records.append([number, [*line[1:].split(None, 1), None, None][:2], ""])
        elif line and line[0] not in ";#":
            records[-1][2] += re.sub("[ \t]", "", line)
    return records


@settings(max_examples=150)
@given(
    st.lists(
        st.sampled_from([*"\n\n\n>AcN*- \t;#1é\0", "\n>", "\n>id ", "ACGT" * 40]), max_size=60
    ),
    st.sampled_from([1, 7, 1 << 20]),
)
def test_any_text_gives_what_a_plain_reader_does(tmp_path_factory, pieces, block_bytes):
    text = ">first\n" + "ACGT\n" * 110 + "".join(pieces)
    result = read(tmp_path_factory.getbasetemp() / "fuzz.fa", text, block_bytes=block_bytes)
    records = plainly_read(text)
    good = [record for record in records if re.fullmatch(r"[A-Za-z*.-]+", record[2])]
    assert [list(row.values()) for row in result.rows] == [[*n, letters] for _, n, letters in good]
    assert result.lines == [line for line, *_ in good]
    assert [s.line for s in result.skipped] == [r[0] for r in records if r not in good]
