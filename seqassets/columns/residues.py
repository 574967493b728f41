"""Sequences of proteins, DNA and RNA, as files spell them and as models read them."""

import re
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

_NAMED_TOKEN = re.compile(r"(<[^<>]+>|\[[^\[\]]+\])")
# Beside capitals: a word's start in SentencePiece, gaps, a stop, and a break between chains.
_RESIDUES = re.compile(r"[A-Z▁.*|-]+")


def is_residue_vocabulary(tokens: Iterable[str]) -> bool:
    """Whether a tokenizer spells nothing but residues in capitals, apart from such as `<mask>`."""
    letters: set[str] = set()
    for token in tokens:
        if _RESIDUES.fullmatch(token):
            letters.update(token)
        elif not _NAMED_TOKEN.fullmatch(token):
            return False
    return letters >= set("ACG")


def plain_residues(sequences: pa.Array) -> pa.Array:
    """In capitals, and without the final `*` of a stop codon. A token such as `<mask>` stays."""
    capitals = pc.ascii_upper(sequences)
    is_named = pc.match_substring_regex(sequences, _NAMED_TOKEN.pattern).fill_null(False)
    if named := sequences.filter(is_named).to_pylist():
        kept = pa.array(map(_capitals_around_names, named), sequences.type)
        capitals = pc.replace_with_mask(capitals, is_named, kept)
    return pc.replace_substring_regex(capitals, r"([A-Z>\]])\*\s*$", r"\1")


def _capitals_around_names(sequence: str) -> str:
    pieces = _NAMED_TOKEN.split(sequence)
    pieces[::2] = map(str.upper, pieces[::2])
    return "".join(pieces)
