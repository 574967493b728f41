"""Makes trafilatura's rules for boilerplate quicker, without changing what they find.

Half of its time goes on XPath rules that call back into Python for every element of a page. An
element can only match such a rule if one of its attributes holds one of the rule's strings. So one
pass finds those few elements, and the library's own rule then judges them alone.
"""

import re
from functools import cache
from typing import Any

from lxml.etree import XPath
from trafilatura import xpaths

from seqassets.stage_api import digest

_NAMES = ("OVERALL_DISCARD", "RAW_TREE_PRUNE", "REMOVE_COMMENTS_AND_LISTS", "REMOVE_COMMENTS")
RULE_LISTS: list[list[Any]] = [getattr(xpaths, f"{name}_XPATH", []) for name in _NAMES]
# The argument above was checked for the rules with this hash, which are those of release 2.4.0.
_CHECKED = "84ae39ea7ea9d7424f7764ad2aaa762c"
# Other attributes are rare, so an element that has one which the rule names is always judged.
_COMMON = {"class", "id", "style"}


class QuickRule:
    """Stands in for a rule of the form `.//*[condition]`."""

    def __init__(self, rule: XPath) -> None:
        self.rule, text = rule, rule.path.strip()
        self._tags = set(re.findall(r"self::(\w+)", text)) or {"*"}
        self._attributes = set(re.findall(r"@([\w-]+)", text))
        strings = [string for string in re.findall(r"'([^']*)'", text) if len(string) > 1]
        self._search = re.compile("|".join(dict.fromkeys(strings))).search
        on_candidates = f"$candidates{text.removeprefix('.//*')}"
        self._judge = XPath(on_candidates, namespaces={"re": xpaths.REGEXP_NS})

    def __call__(self, tree: Any) -> Any:
        attributes, search, candidates = self._attributes, cache(self._search), []
        for element in tree.iterdescendants(*self._tags):
            for name, value in element.items():
                if name in attributes and (name not in _COMMON or search(value)):
                    candidates.append(element)
                    break
        return self._judge(tree, candidates=candidates) if candidates else []


def install() -> None:
    """Rules that differ from the checked ones stay as they are, which only costs time."""
    if digest([getattr(rule, "path", None) for rules in RULE_LISTS for rule in rules]) == _CHECKED:
        for rules in RULE_LISTS:
            rules[:] = map(QuickRule, rules)
