import ipaddress
import re
from collections import Counter
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import field_serializer, field_validator, model_validator

from seqassets.stage_api import Output, Settings, Stage, Task, TextColumn, digest
from seqassets.stages.curation.edits import write_edited

# These are reserved for examples, so they belong to nobody, and masking twice changes nothing.
EMAIL, IPV4, IPV6 = "email@example.com", "192.0.2.1", "2001:db8::1"

# UTF-8 never has this byte, so it can mark where a match starts and stops.
_CUT = b"\xff"
# Scripts without spaces are left out, or an address would take its whole sentence with it.
_LETTERS = r"\p{Latin}\p{Greek}\p{Cyrillic}\x{300}-\x{36f}"
# In a log, an address may follow "kernel:", so only the first words take a colon.
_BEFORE_VERSION = (
    r"(?i:v|ver|versions?)[.:]? ?|(?i:release|build|revision|firmware|kernel|section|chapter) "
    r"|[A-Z][a-z][A-Za-z]*/"
)
_VERSION_START = re.compile(rf"({_BEFORE_VERSION})\d")
_IPV4 = re.compile(r"(?<!\d)(?<!\d\.)\d+(\.\d+){3}(?!\.?\d|-?(?i:alpha|beta|rc|dev)(?![a-z]))")
_IMAGE_NAME = re.compile(r"@[\d.]+x\.(png|jpe?g|gif|svg|webp|avif)$")


class Rule(NamedTuple):
    kind: str
    sign: str
    """An RE2 expression that is quick to search for. A text without it has nothing to mask."""
    find: str
    """An RE2 expression."""
    replace: str | Callable[[str], str]
    """A function is given each distinct match, and gives it back if it is to stay."""


def _masked_email(found: str) -> str:
    return found if _IMAGE_NAME.search(found) else EMAIL


def _masked_ipv4(found: str) -> str:
    """`found` is a run of numbers and dots, with any words around it that would make a version."""
    number = None if _VERSION_START.match(found) else _IPV4.search(found)
    return found.replace(number[0], IPV4) if number and _is_public(number[0]) else found


def _masked_ipv6(found: str) -> str:
    # A colon or a port may follow the address.
    for address in (found, found.rpartition(":")[0]):
        if _is_public(address):
            return IPV6 + found.removeprefix(address)
    return found


def _is_public(text: str) -> bool:
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return False
    return address.is_global and not address.is_multicast


_RULES = [
    Rule(
        "email",
        "@",
        rf"[{_LETTERS}0-9_][{_LETTERS}0-9_.%+'\x{{2019}}-]*@([{_LETTERS}0-9][{_LETTERS}0-9-]*\.)+"
        rf"(xn--[a-z0-9-]+|[{_LETTERS}]{{2,}})",
        _masked_email,
    ),
    Rule(
        "ip",
        r"\.\d+\.\d+\.\d",
        # A name that follows a slash is part of a URL, and no product with its version.
        rf"(/?\b({_BEFORE_VERSION}))?\d+(\.\d+){{3,}}(-?[A-Za-z]+)?",
        _masked_ipv4,
    ),
    # Every public IPv6 address starts with 2 or 3.
    Rule("ip", r":[[:xdigit:]]*:", r"\b[23][[:xdigit:]]{3}(:[[:xdigit:]]*){2,}", _masked_ipv6),
]


class Pattern(Settings):
    """Text of the user's own choice to mask."""

    find: str
    """A regular expression, in RE2's syntax."""
    replace: str | None = None
    """Plain text. By default, the pattern's name in square brackets."""

    @field_validator("find")
    @classmethod
    def _is_expression(cls, find: str) -> str:
        try:
            matches_nothing = pc.match_substring_regex(pa.array([""]), find).true_count
        except pa.ArrowInvalid as error:
            raise ValueError(f"{error}. Use RE2's syntax, which has no lookaround") from None
        if matches_nothing:
            raise ValueError("it also matches where there is no text. Write + in place of *")
        return find

    @field_serializer("find")
    def _hidden(self, find: str) -> str:
        """Settings are shown in cards and reports, and an expression may spell what it masks."""
        return f"hidden, with the hash {digest(find)}"


class Mask(Stage):
    """One row of the input, with fixed text in place of its e-mail and public IP addresses."""

    version = 1

    column: TextColumn
    kinds: list[Literal["email", "ip"]] = ["email", "ip"]
    patterns: dict[str, Pattern | str] = {}
    """More to mask, after `kinds` and in this order. A name has an expression, or a `Pattern`."""

    @field_validator("patterns", mode="before")
    @classmethod
    def _in_full(cls, patterns: Any) -> Any:
        if not isinstance(patterns, dict) or not all(str(name).isidentifier() for name in patterns):
            raise ValueError(r"give each expression a name, as in patterns: {phone: '\d{3}-\d{4}'}")
        return {
            name: Pattern.model_validate({"find": given} if isinstance(given, str) else given)
            for name, given in patterns.items()
        }

    @model_validator(mode="after")
    def _masks_something(self) -> Self:
        if not (self.kinds or self.patterns):
            raise ValueError("there is nothing to mask. Give kinds: or patterns:")
        return self

    def build(self, task: Task, out: Output) -> None:
        for batch in task.batches(columns=[self.column]):
            write_edited(out, batch, self.column, *self._with_edits(batch.rows[self.column]))

    def concealed(self, texts: pa.Array) -> pa.Array:
        return self._with_edits(texts)[0]

    def _with_edits(self, texts: pa.Array) -> tuple[pa.Array, Counter[str]]:
        rules = [rule for rule in _RULES if rule.kind in self.kinds]
        for name, own in self.patterns.items():
            assert isinstance(own, Pattern)
            replacement = f"[{name}]" if own.replace is None else own.replace
            rules.append(Rule(name, own.find, own.find, replacement))
        texts, edits = texts.cast(pa.large_string()), Counter[str]()
        for rule in rules:
            has_sign = pc.match_substring_regex(texts, rule.sign).fill_null(False)
            if has_sign.true_count:
                masked, count = _masked(texts.filter(has_sign), rule)
                texts = pc.replace_with_mask(texts, has_sign, masked) if count else texts
                edits[rule.kind] += count
        return texts, edits


def _masked(texts: pa.Array, rule: Rule) -> tuple[pa.Array, int]:
    """The texts with the rule's replacements, and how many matches those changed."""
    marked = pc.replace_substring_regex(texts, rule.find, _CUT + rb"\0" + _CUT)
    rows = pc.split_pattern(marked.cast(pa.large_binary()), _CUT)
    pieces = rows.flatten().cast(pa.large_string())
    # Every second piece of a row is a match.
    row_starts = np.asarray(rows.offsets)[np.asarray(pc.list_parent_indices(rows))]
    is_match = pa.array((np.arange(len(pieces)) - row_starts) % 2 == 1)
    found = pieces.filter(is_match)
    if isinstance(rule.replace, str):
        replaced = pa.repeat(pa.scalar(rule.replace, found.type), len(found))
    else:
        distinct = found.dictionary_encode()
        replaced = pa.array(map(rule.replace, distinct.dictionary.to_pylist()), found.type)
        replaced = replaced.take(distinct.indices)
    rows = type(rows).from_arrays(rows.offsets, pc.replace_with_mask(pieces, is_match, replaced))
    return pc.binary_join(rows, pa.scalar("", found.type)), pc.not_equal(found, replaced).true_count
