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


def is_unspaced(character: str) -> bool:
    return character.isalnum() and unicodedata.name(character, "").startswith(UNSPACED_SCRIPTS)


def ends_sentence(character: str) -> bool:
    name = unicodedata.name(character) if unicodedata.category(character) == "Po" else ""
    is_named = name.endswith(SENTENCE_ENDS) and "INVERTED" not in name
    return is_named or character in OTHER_SENTENCE_ENDS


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
}


def ranges(holds: Callable[[str], bool]) -> list[str]:
    runs = (list(run) for inside, run in groupby(range(END), lambda n: holds(chr(n))) if inside)
    return [f"{{{run[0]:#x},{run[-1]:#x}}}" for run in runs]


def lowerings() -> list[str]:
    """Runs of capitals, each `step` apart, that are the same distance from their small letters."""
    runs: list[list[int]] = []
    for code in range(END):
        if shift := ord(chr(code).lower()[0]) - code:
            first, last, step, known = runs[-1] if runs else (0, 0, 0, 0)
            if shift == known and code - last in ((1, 2) if first == last else (step,)):
                runs[-1] = [first, code, code - last, shift]
            else:
                runs.append([code, code, 1, shift])
    return [f"{{{first:#x},{last:#x},{step},{shift}}}" for first, last, step, shift in runs]


def array(kind: str, name: str, items: list[str]) -> str:
    body = textwrap.fill(", ".join(items), 100, initial_indent="  ", subsequent_indent="  ")
    return f"constexpr {kind} {name}[] = {{\n{body}}};\n"


if __name__ == "__main__":
    lines = [
        f"// Written by make_unicode_tables.py, from Unicode {unicodedata.unidata_version}.",
        "// clang-format off\n#pragma once\n\nnamespace seqassets::text::tables {\n",
        "struct Range { char32_t first, last; };",
        "struct Lowering { char32_t first, last, step; int shift; };\n",
        *(array("Range", name, ranges(holds)) for name, holds in KINDS.items()),
        array("Lowering", "kLowerings", lowerings()),
        "}  // namespace seqassets::text::tables\n",
    ]
    Path(__file__).with_name("unicode_tables.h").write_text("\n".join(lines))
