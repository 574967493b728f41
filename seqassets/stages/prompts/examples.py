"""What a text template makes of a batch of rows."""

from collections.abc import Callable
from dataclasses import dataclass

import pyarrow as pa

from seqassets.stage_api import Batch


@dataclass(frozen=True)
class Examples:
    """A batch of rows as prompts and answers, ready for a `PromptEncoder`."""

    batch: Batch
    prompts: list[str]
    inputs: list[str]
    """The part of each prompt that may be shortened."""
    render: Callable[[int, str], str]
    """A row's prompt with another input."""
    answers: list[str] | None
    """Only where labels are wanted."""
    targets: pa.Array | None
    """The answers as the rows hold them, if they hold any."""


def escaped_values(values: pa.Array, escaped: Callable[[str], str]) -> list[str]:
    return list(map(escaped, values.fill_null("").to_pylist()))
