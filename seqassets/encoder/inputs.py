"""What goes into a packable model's first layer: the sum of each token's embeddings."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from seqassets.encoder.batches import Numbers, TokenRows

Array = TypeVar("Array", Tensor, NDArray[Any])

# ESM was trained with this share of its tokens masked, and scales its inputs to match.
_MASKED_IN_TRAINING = 0.15 * 0.8


class InputEmbeddings(Generic[Array]):
    """Looks a whole batch up at once. `place` puts an array where the layers will run."""

    def __init__(self, stock: nn.Module, place: Callable[[NDArray[Any]], Array]) -> None:
        def table(name: str) -> Array | None:
            found = getattr(stock, name, None)
            return None if found is None else place(found.weight.detach().numpy())

        self._place: Callable[[NDArray[Any]], Array] = place
        self._words: Array = place(stock.get_parameter("word_embeddings.weight").detach().numpy())
        self._positions: Array | None = table("position_embeddings")
        self._types: Array | None = table("token_type_embeddings")
        self._pad_id = getattr(getattr(stock, "position_embeddings", None), "padding_idx", None)
        self._mask_id = getattr(stock, "mask_token_id", None)
        self._drops_masks = getattr(stock, "token_dropout", False)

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
