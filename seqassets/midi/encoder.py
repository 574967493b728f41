"""Between pieces and token ids."""

import operator
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from seqassets.errors import SeqassetsError, UsageError, suggest
from seqassets.midi import _core
from seqassets.midi.piece import Piece

EncoderName = Literal["yellow", "prism", "expressive"]
Quantize = Literal["floor", "nearest"]

GENRES = (
    *("asian", "baroque", "blues", "christian", "classical", "country", "dance-electronic"),
    *("european", "folk", "hip-hop", "jazz", "latin", "metal", "pop", "punk", "renaissance"),
    *("rock", "soundtrack"),
)

TOKENIZER_PREFIX = "midigpt:"
"""With an encoder's name, the `tokenizer` metadata of a column of its ids."""


@dataclass(frozen=True)
class Encoder:
    """One of MIDI-GPT's encoders. By default its ids are those of midigpt 0.4.2.

    That moves each onset back to the twelfth of a quarter note before it. For a new model,
    `quantize="nearest"` rounds onsets and lengths instead, so that a note played just before a
    bar line starts the next bar.
    """

    name: EncoderName = "yellow"
    _: KW_ONLY
    quantize: Quantize = "floor"

    def __post_init__(self) -> None:
        _place_among(get_args(EncoderName), self.name, "encoder")
        _place_among(get_args(Quantize), self.quantize, "way to quantize")

    @property
    def vocab_size(self) -> int:
        """The number of ids. None of them is for padding."""
        return _core.vocab_size(self.name)

    def encode(
        self,
        piece: Piece,
        start_bar: int = 0,
        num_bars: int = 4,
        tracks: Iterable[int] | None = None,
        infill: Iterable[tuple[int, int]] = (),
        *,
        genre: str | None = None,
        velocity: bool = True,
        microtiming: bool = True,
    ) -> list[int]:
        """The ids of a window of bars. A piece shorter than the window ends in silent bars.

        Args:
            tracks: Places in `piece.tracks`, in the order wanted. All of them by default.
            infill: The cells whose notes move to the end, as (place in `tracks`, bar in window).
            genre: For prism and expressive.
            velocity: For expressive: False leaves out the velocity tokens.
            microtiming: For expressive: False leaves out the delta tokens.
        """
        return _core.encode(
            piece._native,
            self.name,
            getattr(_core.Quantize, self.quantize),
            operator.index(start_bar),
            operator.index(num_bars),
            list(range(len(piece.tracks)) if tracks is None else tracks),
            list(infill),
            None if genre is None else _place_among(GENRES, genre, "genre"),
            velocity,
            microtiming,
        )

    def decode(self, ids: ArrayLike) -> Piece:
        """The piece in one row of ids, with its filled-in bars back in their places.

        It stops at padding or at a second window, and passes over tokens that make no sense
        where they stand, so anything that a model writes will play.
        """
        row = np.asarray(ids)
        if row.ndim != 1 or (row.size and row.dtype.kind not in "iu"):
            raise UsageError(
                f"decode takes one row of integers, not {row.dtype} of shape {row.shape}. "
                'Pass, say, batch["input_ids"][0].'
            )
        try:
            return Piece(_core.decode(np.require(row, np.int64, ["C", "A"]), self.name))
        except _core.Unreadable as reason:
            raise SeqassetsError(f"Cannot decode these ids: {reason}. Pass fewer.") from None


def _place_among(choices: Sequence[str], name: str, kind: str) -> int:
    if name not in choices:
        raise UsageError(f'There is no {kind} called "{name}". {suggest(str(name), choices)}')
    return choices.index(name)
