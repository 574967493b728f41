"""How training batches are drawn from pieces."""

from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from seqassets.midi import _core
from seqassets.midi.encoder import EncoderName, Quantize
from seqassets.settings import Settings

LONGEST_ROW = 1 << 22
"""In tokens, even with `no_max_length`. Only a file made to be unplayable comes near it."""


class SamplingSettings(Settings):
    """The settings that `MidiBatches` and the stage `midi_batches` share."""

    seed: int = Field(default=0, ge=0, lt=1 << 64)

    encoder: EncoderName = "yellow"
    expressive: bool = False
    """Another way to choose the expressive encoder."""
    resolution: Literal[12] = 12
    """Steps to a quarter note. The vocabularies know no other."""
    quantize: Quantize = "floor"

    num_bars: Annotated[tuple[int, ...], Field(min_length=1)] = (4,)
    """One count, or a list to draw from. A count for which no piece has a window is not drawn."""
    min_tracks: int = Field(default=2, ge=1, le=255)
    """A track counts if three quarters of its bars in the window hold an onset."""
    max_tracks: int = Field(default=12, ge=1, le=255)

    transpose: int = Field(default=6, ge=0, le=127)
    """Up to this many semitones either way, as far as the pitches have room. Drums never move."""
    velocity_jitter: float = Field(default=0.2, ge=0, le=1)
    """A window's velocities are scaled by one factor, up to this far from 1."""
    infill: float = Field(default=0.75, ge=0, le=1)
    """The share of windows that have bars to fill in."""
    is_training: bool | None = None
    """False: the same windows in every epoch, with no transposition or jitter. By default it is
    true for the split `train` alone."""

    max_length: int = Field(default=2048, ge=1, le=LONGEST_ROW)
    """A longer window loses tracks, down to `min_tracks`; then bars, down to the fewest that the
    encoder allows; and is then drawn again. It is never cropped."""
    no_max_length: bool = False

    batch_size: int = Field(default=32, ge=1)
    accum_steps: int = Field(default=1, ge=1)
    batches_per_epoch: int = Field(default=1000, ge=1)
    pad_value: int = Field(default=-100, ge=-(1 << 63), lt=1 << 63)
    """The label of padding. Ids are padded with 0, which is also a real token."""
    arch: Literal["gpt2", "bert", "xl"] = "gpt2"
    """bert has no labels. xl has no mask: windows laid end to end fill each row, so the last one
    in a row is cut off."""

    @property
    def encoder_name(self) -> EncoderName:
        """The encoder in use, whichever way it was chosen."""
        return "expressive" if self.expressive else self.encoder

    @property
    def rows_per_batch(self) -> int:
        """On each rank."""
        return self.batch_size // self.accum_steps

    @field_validator("num_bars", mode="before")
    @classmethod
    def _allow_one_count(cls, value: object) -> object:
        return (value,) if type(value) is int else value

    @model_validator(mode="after")
    def _refuse_contradictions(self) -> Self:
        if self.expressive and "encoder" in self.model_fields_set and self.encoder != "expressive":
            raise ValueError(
                f"expressive: true contradicts encoder: {self.encoder}; remove one of them"
            )
        allowed = _core.window_lengths(self.encoder_name)
        if refused := [bars for bars in self.num_bars if bars not in allowed]:
            raise ValueError(
                f"the {self.encoder_name} encoder has no token for num_bars: {refused[0]}; "
                f"choose from {', '.join(map(str, allowed))}"
            )
        if self.min_tracks > self.max_tracks:
            raise ValueError(
                f"min_tracks ({self.min_tracks}) is above max_tracks ({self.max_tracks}); "
                "change one of them"
            )
        if self.batch_size % self.accum_steps:
            raise ValueError(
                f"accum_steps ({self.accum_steps}) must divide batch_size ({self.batch_size})"
            )
        if self.arch == "xl" and self.no_max_length:
            raise ValueError("arch: xl fills each row to max_length, so remove no_max_length")
        return self
