"""How a stage explains a reason for which it sets rows aside, so that a reader can judge it."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import pyarrow as pa


@dataclass(frozen=True)
class Limit:
    """A threshold past which rows are set aside. `Stage.reject_limits` gives these to the report.

    >>> Limit("too_noisy", "max_noise", self.max_noise, "the share of digits")
    """

    reason: str
    setting: str
    """Its name in the project file, with dots for a nested one."""
    value: float | None
    """None if the limit is no one number. `note` then says what it is."""
    measures: str
    """What a row's figure is, in a few words."""
    _: KW_ONLY
    is_minimum: bool = False
    """True if rows go for a figure that is too low."""
    figure: str | Callable[[pa.RecordBatch], Any] | None = r"^(-?[\d.,]*\d(?:e[-+]?\d+)?)"
    """An expression in RE2's syntax whose one group finds the figure in a reject's value, or a
    function that gives it for input rows. A row with no match, or with null, went for another
    cause. None if the figures are not known."""
    columns: Sequence[str] | None = None
    """The columns that such a function needs. By default it is given all."""
    note: str = ""
