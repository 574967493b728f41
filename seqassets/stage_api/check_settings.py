"""The `checks:` of a stage."""

from typing import Literal

from pydantic import Field

from seqassets.settings import Settings

Action = Literal["warn", "block", "skip"]
ValueCheck = Literal["vocabulary", "embeddings", "truncation"]

MIN_COSINE = 0.999
"""The lowest cosine allowed between a sampled vector and the plain float32 model's."""


class CheckSettings(Settings):
    """What a failure of each of the lenient checks does. The others always block publishing."""

    leakage: Action | None = None
    """By default, a leak that a stage made blocks, and one that came with the data warns."""
    truncation: Action = "warn"
    max_truncated: float = Field(0.05, ge=0, le=1)
