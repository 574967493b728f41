"""Filling in the report's templates. Users' text is escaped, and shown as it is."""

import json
import re
import shlex

import jinja2
from markupsafe import Markup

from seqassets import wording
from seqassets.catalog.matches import KINDS
from seqassets.stage_api import Limit

# Control characters and direction marks could hide or reorder the text around them. So could tags,
# except in a flag. No-break spaces, joiners and emoji are ordinary text.
_HIDDEN = re.compile(
    r"(?P<flag>\U0001f3f4[\U000e0061-\U000e007a]{4,6}\U000e007f)"
    r"|[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff"
    r"\ufeff\ufff9-\ufffb\ufffe\uffff\U000e0000-\U000e007f]"
)


def render(template: str, **values: object) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("seqassets.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_finalized,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "number": "{:,}".format,
        "counted": wording.counted,
        "size": wording.size,
        "setting": _setting,
        "abridged": wording.abridged,
        "limit": limit_text,
        "quoted": shlex.quote,
    }
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    templates.globals["match_kinds"] = KINDS
    return templates.get_template(template).render(values)


def _setting(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def limit_text(limit: Limit) -> str:
    """As in `min_words sets 50 as the lower limit for the number of words.`"""
    if limit.value is None:
        said = f"{limit.setting} decides the limit for {limit.measures}."
    else:
        end = "lower" if limit.is_minimum else "upper"
        said = f"{limit.setting} sets {limit.value:,.12g} as the {end} limit for {limit.measures}."
    return f"{said} {limit.note}".rstrip()


def visible(text: str) -> str:
    """The text with those characters spelled out that could deceive a reader."""
    if text.isprintable():
        return text
    return _HIDDEN.sub(lambda found: found["flag"] or ascii(found[0])[1:-1], text)


def _finalized(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return visible(value)
    return round(value, 2) if isinstance(value, float) else value
