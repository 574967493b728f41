"""Reporting what the readers warn of, without a line for each of a thousand files."""

import re
from collections import defaultdict
from collections.abc import Iterable

from seqassets.engine.progress import Reporter

_SHOWN_OF_A_KIND = 3


class FileWarnings:
    """Passes on the first few warnings of each kind, and counts the rest."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        self._by_kind: dict[str, dict[str, None]] = defaultdict(dict)

    def add(self, warning: str, files: Iterable[str]) -> None:
        kind = warning
        for name in files:
            kind = kind.replace(name, "")
        alike = self._by_kind[re.sub(r'\d+|"[^"]*"|\(.*?\)', "", kind)]
        alike[warning] = None
        if len(alike) <= _SHOWN_OF_A_KIND:
            self._reporter.warn(warning)

    def sum_up(self) -> None:
        for *earlier, last in self._by_kind.values():
            if (more := len(earlier) + 1 - _SHOWN_OF_A_KIND) > 0:
                self._reporter.warn(f"{more:,} more like those above, ending with: {last}")
