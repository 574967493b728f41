"""What `card:` says of a pipeline's assets. It changes the card of a push, and no rows."""

from pydantic import Field

from seqassets.settings import Settings


class CardSettings(Settings):
    """What only the author of a dataset can say of it."""

    license: str | None = Field(None, min_length=1)
    """An identifier such as `cc-by-4.0`, or the terms in words."""
    notes: str | None = None
    """Plain text."""
