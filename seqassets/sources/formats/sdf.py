"""SD and MOL files. A record is a drawing of a molecule, which RDKit reads, and then its tags."""

import re
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import pyarrow as pa

from seqassets.errors import SeqassetsError, import_extra
from seqassets.sources.chunk import Chunk, Skipped
from seqassets.sources.files.text_stream import Block, TextStream, malformed, open_text
from seqassets.sources.request import Request, match_key

_RECORD_END = re.compile(rb"^\$\$\$\$[ \t]*\n", re.MULTILINE)
_DRAWING_END = re.compile(r"^M  END[ \t]*\n", re.MULTILINE)
# A drawing has three lines, which may be blank, above the one that names its version.
_EXTRA_BLANK_LINES = re.compile(r"(?:[ \t]*\n)+?(?=(?:.*\n){3}.*V[23]000[ \t]*\n)")
# `> <name>` starts a tag anywhere. Any other line that starts with > may be part of a value, as
# `>100` is, unless a blank line has ended that value.
_TAG = re.compile(r"^>[ \t]*<.+>.*\n|(?<=\n\n)>.*\n", re.MULTILINE)
_TAG_NAME = re.compile(r"<(.+)>")
_LOG_PREFIX = re.compile(r"\[[\d:]+\] (ERROR: )?")
_OWN_COLUMNS = ("smiles", "id", "cx_block")
_MAX_TAGS = 10_000

Row = dict[str, str | None]


class _BadRecord(Exception):
    """Its argument is the cause."""


def read(request: Request) -> Iterator[Chunk]:
    chem = import_extra("rdkit.Chem", "molecules")
    names = dict.fromkeys(("smiles", "id"))
    previous: Row = {}
    with open_text(request.file) as stream:
        for block in stream.blocks():
            rows: list[Row] = []
            lines: list[int] = []
            skipped: list[Skipped] = []
            for line, record, is_ended in _records(stream, block):
                try:
                    row = _row(chem, record, line)
                    if not is_ended and _is_cut_off(record, row, previous):
                        raise _BadRecord("the file ends without $$$$, so its tags may be cut off")
                except _BadRecord as cause:
                    skipped.append(malformed(line, str(cause), _title(record) or "it has no title"))
                    continue
                rows.append(previous := row)
                lines.append(line)
                names.update(dict.fromkeys(row))
                if len(names) > _MAX_TAGS:
                    raise SeqassetsError(
                        f"{request.file.name} has over {_MAX_TAGS:,} different tags by line "
                        f"{line}, and each would be a column. Write it with fewer."
                    )
            schema = pa.schema(dict.fromkeys(names, pa.string()))
            yield stream.chunk(pa.RecordBatch.from_pylist(rows, schema), lines, skipped)


def _records(stream: TextStream, block: Block) -> Iterator[tuple[int, str, bool]]:
    """Each record of the block, with its first line and whether a line `$$$$` ends it."""
    *records, tail = _RECORD_END.split(block.data)
    if not block.last:
        stream.push_back(tail)
    line, ended = block.line, len(records)
    for number, record in enumerate([*records, tail] if block.last else records):
        stream.check_sizes([len(record)], [line])
        if (text := record.decode()).strip():
            extra = _EXTRA_BLANK_LINES.match(text[:2000])
            blank = extra[0] if extra else ""
            yield line + blank.count("\n"), text[len(blank) :], number < ended
        line += record.count(b"\n") + 1


def _is_cut_off(record: str, row: Row, previous: Row) -> bool:
    """Whether a last record stops within a tag, or lacks some that the one before it has."""
    stops_in_tag = bool(_TAG.search(record)) and not record.endswith("\n\n")
    return stops_in_tag or bool(previous.keys() - row.keys() - set(_OWN_COLUMNS))


def _row(chem: ModuleType, record: str, line: int) -> Row:
    drawing, *rest = _DRAWING_END.split(record)
    if not rest:
        raise _BadRecord('the record has no line "M  END"')
    if len(rest) > 1:
        raise _BadRecord(f"{len(rest)} molecules have no line $$$$ between them")
    molecule = _molecule(chem, f"{drawing}M  END\n", line)
    row: Row = {"smiles": None, "id": _title(record)}
    try:
        # A plain SMILES passes a racemate off as one of its enantiomers, and a polymer as its unit.
        kinds = chem.CXSmilesFields
        fields = kinds.CX_ENHANCEDSTEREO | kinds.CX_BOND_ATROPISOMER | kinds.CX_POLYMER
        spelled = chem.MolToCXSmiles(molecule, chem.SmilesWriteParams(), fields)
    except (ValueError, RuntimeError) as error:
        raise _BadRecord(" ".join(str(error).split())) from error
    smiles, _, cx_block = spelled.partition(" ")
    row["smiles"] = smiles or None
    if cx_block:
        row["cx_block"] = cx_block
    return row | _tags(rest[0])


def _title(record: str) -> str | None:
    return record.partition("\n")[0].strip() or None


def _molecule(chem: ModuleType, drawing: str, line: int) -> Any:
    from rdkit import rdBase

    # RDKit cuts lines by bytes, and may quote half a character in a message.
    drawing = drawing.encode("ascii", "replace").decode()
    with rdBase.BlockLogs():
        if (molecule := chem.MolFromMolBlock(drawing)) is not None:
            return molecule
        # Only a supplier tells the error log why it failed.
        supplier = chem.SDMolSupplier()
        with rdBase.CaptureErrorLog() as log:
            supplier.SetData(drawing)
            next(supplier, None)
    reason = _LOG_PREFIX.sub("", log.messages.partition("\n")[0]) or "RDKit cannot read it"
    # RDKit counts lines from the start of the record.
    raise _BadRecord(re.sub(r"line ?(\d+)$", lambda own: f"line {line + int(own[1]) - 1}", reason))


def _tags(text: str) -> Row:
    """A tag that a record has several times gets a line for each value."""
    text = "\n\n" + "\n".join(line.rstrip() for line in text.split("\n"))
    stray, *values = _TAG.split(text)
    if stray.strip():
        raise _BadRecord(f'"{stray.strip()[:40]}" follows the molecule, and belongs to no tag')
    tags: dict[str, list[str]] = {}
    for header, value in zip(_TAG.findall(text), values, strict=True):
        named = _TAG_NAME.search(header)
        if not (name := (named[1] if named else header[1:]).strip()):
            raise _BadRecord("a tag has no name")
        # SQL ignores case, so a tag called SMILES would clash too.
        name = f"tag_{name}" if match_key(name) in _OWN_COLUMNS else name
        tags.setdefault(name, []).append(value.strip())
    return {name: "\n".join(found).strip() or None for name, found in tags.items()}
