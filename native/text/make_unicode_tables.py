"""Writes unicode_tables.h from Python's Unicode database.

The tables are kept in the source, so that rows do not depend on which Python a user has.
Tables from a newer Unicode change the output of the stages that use them.
"""

import textwrap
import unicodedata
from collections.abc import Callable
from itertools import groupby
from pathlib import Path

# The planes after these hold no letters.
END = 0x40000
UNSPACED_SCRIPTS = (
    *("CJK", "IDEOGRAPHIC", "HIRAGANA", "KATAKANA", "HALFWIDTH KATAKANA", "BOPOMOFO", "YI "),
    *("THAI", "LAO", "KHMER", "MYANMAR", "TAI ", "NEW TAI", "BALINESE", "JAVANESE"),
)
SENTENCE_ENDS = ("FULL STOP", "QUESTION MARK", "EXCLAMATION MARK", "DANDA", "INTERROBANG")
OTHER_SENTENCE_ENDS = "\N{KHMER SIGN KHAN}\N{MYANMAR SIGN SECTION}"
# These compatibility forms mean something else than their plain letters: 10² is not 102.
DISTINCT_FORMS = ("<super>", "<sub>", "<fraction>", "<circle>", "<square>")
OWN_FOLDINGS = {
    # The capital of the Turkish dotless i is a plain I, so the two must count as one letter.
    "\N{LATIN SMALL LETTER DOTLESS I}": "i",
    "\N{ARABIC TATWEEL}": "",
    "\N{COMBINING GRAPHEME JOINER}": "",
    **dict.fromkeys("\N{HYPHEN}\N{FIGURE DASH}\N{EN DASH}\N{MINUS SIGN}", "-"),
}


def is_unspaced(character: str) -> bool:
    return character.isalnum() and unicodedata.name(character, "").startswith(UNSPACED_SCRIPTS)


def ends_sentence(character: str) -> bool:
    name = unicodedata.name(character) if unicodedata.category(character) == "Po" else ""
    is_named = name.endswith(SENTENCE_ENDS) and "INVERTED" not in name
    return is_named or character in OTHER_SENTENCE_ENDS


def is_symbol(character: str) -> bool:
    is_one = unicodedata.category(character) in ("Sm", "Sc", "So")
    return is_one and not character.isascii() and character != "\N{REPLACEMENT CHARACTER}"


def in_category(*starts: str) -> Callable[[str], bool]:
    return lambda character: unicodedata.category(character).startswith(starts)


KINDS = {
    "kLetters": str.isalpha,
    "kDigits": in_category("N"),
    "kCapitals": in_category("Lu", "Lt"),
    "kUnspacedScripts": is_unspaced,
    "kSpaces": str.isspace,
    "kPunctuationMarks": in_category("P"),
    "kIcons": in_category("So"),
    "kCurrencies": in_category("Sc"),
    "kSentenceEnds": ends_sentence,
    "kCombiningMarks": in_category("M"),
    "kSymbols": is_symbol,
}


def ranges(holds: Callable[[str], bool]) -> list[str]:
    runs = (list(run) for inside, run in groupby(range(END), lambda n: holds(chr(n))) if inside)
    return [f"{{{run[0]:#x},{run[-1]:#x}}}" for run in runs]


def folded(character: str) -> str:
    """The character decomposed and in small letters, or nothing if it is invisible."""
    name, form = unicodedata.name(character, ""), unicodedata.decomposition(character)
    if unicodedata.category(character) == "Cf" or "VARIATION SELECTOR" in name:
        return ""
    if character in OWN_FOLDINGS:
        return OWN_FOLDINGS[character]
    parts = "".join(chr(int(code, 16)) for code in form.split() if not code.startswith("<"))
    # An accent that stands alone decomposes into a space and a mark, but is punctuation.
    if not parts or form.startswith(DISTINCT_FORMS) or (parts[0] == " " and len(parts) > 1):
        parts = character.casefold()
    return parts if parts == character else "".join(map(folded, parts))


def foldings() -> str:
    """For each run of characters that fold: `first:`, and then what each folds to and a comma."""
    text = ""
    for folds, run in groupby(range(0x80, END), lambda code: folded(chr(code)) != chr(code)):
        if folds:
            codes = list(run)
            spelled = (" ".join(f"{ord(part):x}" for part in folded(chr(code))) for code in codes)
            text += f"{codes[0]:x}:{','.join(spelled)},"
    lines = (f'  "{text[start : start + 96]}"' for start in range(0, len(text), 96))
    return "constexpr char kFoldings[] =\n" + "\n".join(lines) + ";\n"


def mark_orders() -> list[str]:
    """Runs of marks that have one canonical combining class."""
    classes = groupby(range(END), lambda code: unicodedata.combining(chr(code)))
    runs = ((order, list(run)) for order, run in classes if order)
    return [f"{{{run[0]:#x},{run[-1]:#x},{order}}}" for order, run in runs]


def array(kind: str, name: str, items: list[str]) -> str:
    body = textwrap.fill(", ".join(items), 100, initial_indent="  ", subsequent_indent="  ")
    return f"constexpr {kind} {name}[] = {{\n{body}}};\n"


if __name__ == "__main__":
    lines = [
        f"// Written by make_unicode_tables.py, from Unicode {unicodedata.unidata_version}.",
        "// clang-format off\n#pragma once\n\nnamespace seqassets::text::tables {\n",
        "struct Range { char32_t first, last; };",
        "struct MarkOrder { char32_t first, last; unsigned short order; };\n",
        *(array("Range", name, ranges(holds)) for name, holds in KINDS.items()),
        foldings(),
        array("MarkOrder", "kMarkOrders", mark_orders()),
        "}  // namespace seqassets::text::tables\n",
    ]
    Path(__file__).with_name("unicode_tables.h").write_text("\n".join(lines))
