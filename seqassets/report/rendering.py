"""Filling in the report's templates. Users' text is escaped, and shown as it is."""

import json

import jinja2
from markupsafe import Markup

from seqassets import wording
from seqassets.catalog.matches import KINDS


def render(template: str, **values: object) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("seqassets.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "number": "{:,}".format,
        "counted": wording.counted,
        "size": wording.size,
        "setting": _setting,
        "abridged": wording.abridged,
    }
    templates.globals["match_kinds"] = KINDS
    return templates.get_template(template).render(values)


def _setting(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _visible(value: object) -> object:
    """Control characters are spelled out, as they could hide or reorder the text around them."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return wording.printable(value, keep="\n\t")
    return round(value, 2) if isinstance(value, float) else value
