"""Gathering what the readers warn of, without a line for each of a thousand files."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable

_SHOWN_OF_A_KIND = 3


class FileWarnings:
    """Passes the first few warnings of each kind on to `warn`, and counts the rest."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._by_kind: dict[str, dict[str, None]] = defaultdict(dict)

    def add(self, warnings: Iterable[str], files: list[str]) -> None:
        for warning in warnings:
            kind = warning
            for name in files:
                kind = kind.replace(name, "")
            alike = self._by_kind[re.sub(r'\d[\d,]*|"[^"]*"|\(.*?\)', "", kind)]
            if warning not in alike and len(alike) < _SHOWN_OF_A_KIND:
                self._warn(warning)
            alike[warning] = None

    @property
    def kinds(self) -> list[str]:
        """The warnings without their files, numbers and values."""
        return sorted(self._by_kind)

    def sum_up(self) -> None:
        for *earlier, last in self._by_kind.values():
            if (more := len(earlier) + 1 - _SHOWN_OF_A_KIND) > 0:
                self._warn(f"{more:,} more like those above, ending with: {last}")
