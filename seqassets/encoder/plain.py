"""A packable model as plain numbers and numpy arrays, and the steps before and after its layers."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from seqassets.encoder.base import Floats, unit_length
from seqassets.encoder.batches import Numbers, TokenRows

if TYPE_CHECKING:
    from torch import Tensor

Array = TypeVar("Array", "Tensor", NDArray[Any])
HeadStep = tuple[str, int]
"""The kind of step, and for `truncate` the width that it leaves."""

# ESM was trained with this share of its tokens masked, and scales its inputs to match.
_MASKED_IN_TRAINING = 0.15 * 0.8


class PlainModel(NamedTuple):
    """All but `arrays` can be written as JSON."""

    arrays: dict[str, Floats]
    """By names such as `word.weight`, `0.query.bias` and `head.0.weight`."""
    depth: int
    heads: int
    activation: str
    norm_first: bool
    epsilons: dict[str, float]
    """By the name of each norm that the model has."""
    pad_id: int | None
    """If positions count on from it."""
    mask_id: int | None
    drops_masks: bool
    head: Sequence[HeadStep] = ()

    def through_head(self, vectors: Floats) -> Floats:
        for number, (kind, width) in enumerate(self.head):
            if kind == "linear":
                # Unlike a matrix product, this starts no threads to compete with the kernels'.
                vectors = np.einsum("ri,oi->ro", vectors, self.arrays[f"head.{number}.weight"])
                vectors += self.arrays.get(f"head.{number}.bias", 0)
            elif kind == "truncate":
                vectors = vectors[:, :width]
            elif kind == "normalize":
                vectors = unit_length(vectors)
            else:
                vectors = np.tanh(vectors) if kind == "tanh" else vectors.clip(min=0)
        return vectors


class InputEmbeddings(Generic[Array]):
    """Looks a whole batch up at once. `place` puts an array where the layers will run."""

    def __init__(self, model: PlainModel, place: Callable[[NDArray[Any]], Array]) -> None:
        def table(name: str) -> Array | None:
            found = model.arrays.get(f"{name}.weight")
            return None if found is None else place(found)

        self._place: Callable[[NDArray[Any]], Array] = place
        self._words: Array = place(model.arrays["word.weight"])
        self._positions: Array | None = table("position")
        self._types: Array | None = table("token_type")
        self._pad_id, self._mask_id = model.pad_id, model.mask_id
        self._drops_masks = model.drops_masks

    def __call__(self, batch: TokenRows) -> Array:
        """[tokens, width] in float32, before any norm."""
        hidden: Array = self._words[self._place(batch.ids)]
        if self._drops_masks:
            hidden *= self._place(self._scales(batch)[:, None])
        if self._types is not None:
            hidden += self._types[0 if batch.types is None else self._place(batch.types)]
        if self._positions is not None:
            hidden += self._positions[self._place(self._position_ids(batch))]
        return hidden

    def _position_ids(self, batch: TokenRows) -> Numbers:
        if self._pad_id is None:
            return batch.positions()
        # RoBERTa counts on from the pad id, and passes over any that is within a row.
        counted = batch.ids != self._pad_id
        counts = np.append(0, counted.cumsum())
        within_row = counts[1:] - batch.per_token(counts[batch.offsets[:-1]])
        return np.asarray(within_row * counted + self._pad_id)

    def _scales(self, batch: TokenRows) -> NDArray[np.float32]:
        kept = batch.ids != self._mask_id
        shares = np.add.reduceat(kept, batch.offsets[:-1], dtype=np.int64) / batch.lengths
        # A row of nothing but masks gives NaN, as it does in the stock model.
        with np.errstate(divide="ignore", invalid="ignore"):
            scales = kept * batch.per_token((1 - _MASKED_IN_TRAINING) / shares)
        return np.asarray(scales, np.float32)
