"""The stock model, as the judge of what the encoder gives."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import PreTrainedModel

from seqassets.encoder import loading
from seqassets.encoder.batches import Integers, TokenRows
from seqassets.encoder.linear import stock_products
from seqassets.encoder.pooling import Readout, pool_run
from seqassets.encoder.stock import hidden_states
from seqassets.errors import SeqassetsError, UsageError

# These models compare the types of two tokens in attention, and so have no table of them.
_UNDECLARED_TYPES = {"xlnet": 4, "funnel": 3}


class Reference:
    """A whole model, run by its own code in float32 on the CPU, a row at a time.

    It also finds out what the model takes and gives. `layer` is -1 for the last hidden state, and
    otherwise counts from the start. `max_length` is None for a model with no limit on positions.
    """

    def __init__(self, model: PreTrainedModel, name: str, layer: int, readout: Readout) -> None:
        self.model, self._name, self._readout = model, name, readout
        self._products = stock_products(model.device, torch.float32)
        self.first_position = loading.first_position(model.base_model)
        self.max_length = loading.position_limit(model.base_model)
        self.token_types: int = (
            getattr(model.config, "type_vocab_size", _UNDECLARED_TYPES.get(model.config.model_type))
            or 0
        )
        self.layer = self._checked_layer(layer)
        try:
            with loading.quiet_transformers():
                self.vocab_size = len(model.get_input_embeddings().weight)
                ids = np.arange(min(8, self.max_length or 8)) % self.vocab_size
                self.probe = TokenRows(ids, np.array([0, len(ids)]))
                self.width: int = self.vectors(self.probe).shape[1]
        except Exception as error:  # A model of images or sound fails in a way of its own.
            raise SeqassetsError(
                f"The model {name} cannot encode token ids: {loading.first_line(error)} "
                "Set model: to a model of text or other sequences."
            ) from error

    @torch.inference_mode()
    def vectors(self, rows: TokenRows) -> NDArray[np.float32]:
        """There must be at least one row."""
        modes, head, skip = self._readout
        singles = (rows.take(np.array([row])) for row in range(len(rows.lengths)))
        states = (hidden_states(self.model, row, self.layer).numpy() for row in singles)
        with self._products():
            pooled: NDArray[Any] = np.concatenate([pool_run(row, modes, skip) for row in states])
        return pooled if head is None else head(torch.from_numpy(pooled)).numpy()

    def check_rows(self, rows: TokenRows) -> None:
        """Refuse rows that the model cannot take."""
        lengths, tokens = rows.lengths, slice(rows.offsets[0], rows.offsets[-1])
        if not len(lengths):
            return
        if lengths.min() < 1:
            raise SeqassetsError(
                f"A row has no tokens, so the model {self._name} can give it no vector. "
                "Drop empty rows with a filter stage."
            )
        if self.max_length is not None and lengths.max() > self.max_length:
            raise SeqassetsError(
                f"A row has {lengths.max()} tokens, but the model {self._name} takes at most "
                f"{self.max_length}. Set max_length: {self.max_length} on the tokenize stage."
            )
        if (token := _outside(rows.ids[tokens], self.vocab_size)) is not None:
            raise SeqassetsError(
                f"A row has the token id {token}, but the model {self._name} has a vocabulary "
                f"of {self.vocab_size} (ids 0 to {self.vocab_size - 1}). Set tokenizer: on "
                "the tokenize stage to the tokenizer that belongs to this model."
            )
        kind = None if rows.types is None else _outside(rows.types[tokens], self.token_types)
        if kind is not None:
            raise SeqassetsError(
                f"A row has {kind} in token_type_ids, but the model {self._name} knows only "
                f"{self.token_types} type(s), from 0. Drop that column in an earlier stage."
            )

    def _checked_layer(self, layer: int) -> int:
        if layer == -1:
            return layer
        depth = getattr(self.model.config, "num_hidden_layers", 0)
        if not -depth - 1 <= layer <= depth:
            raise UsageError(
                f"The model {self._name} has {depth} layers, so there is no layer {layer}. Set "
                f"layer: to a number from 0, the embeddings, to {depth}, or count back from -1."
            )
        return -1 if layer == depth else layer % (depth + 1)


def _outside(values: Integers, count: int) -> int | None:
    ends = int(values.max()), int(values.min())
    return next((value for value in ends if not 0 <= value < count), None)
