"""Turn rows of token ids into vectors."""

from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any, Literal, Self, TypeVar, get_args

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional
from transformers import PreTrainedModel

from seqassets.encoder import hardware, loading, native
from seqassets.encoder.architectures import can_pack
from seqassets.encoder.attention import unpack
from seqassets.encoder.batches import Integers, gather_run, plan_batches
from seqassets.encoder.hardware import Precision
from seqassets.encoder.native import NativeForward
from seqassets.encoder.packed import PackedForward
from seqassets.encoder.stock import ExactLengthForward, last_hidden_state
from seqassets.errors import SeqassetsError, UsageError, suggest

Pooling = Literal["mean", "cls", "last"]
States = TypeVar("States", Tensor, NDArray[np.float32])
Results = Generator[tuple[Integers, NDArray[np.float32]], None, None]
"""Each batch's rows, and their vectors."""

_NATIVE_COSINE = {"float32": 0.99999, "bfloat16": 0.999}


class Encoder:
    """A model's encoder, run without padding. Row `i` is `ids[offsets[i]:offsets[i + 1]]`.

    The model is put in float32 and evaluation mode, may be moved to the device, and is kept as
    the reference for `worst_cosine`. `precision` is a floor: the attribute of that name tells
    what is really used. `max_length` is None for a model with no limit on positions. `notes`
    says where a slower way had to be taken.
    """

    def __init__(
        self,
        model: PreTrainedModel,
        *,
        name: str | None = None,
        pooling: Pooling = "mean",
        normalize: bool = False,
        precision: Precision = "float32",
        device: str | None = None,
    ) -> None:
        _check_choice("pooling", pooling, get_args(Pooling))
        _check_choice("precision", precision, get_args(Precision))
        self._name = name or type(model).__name__
        self._pooling = pooling
        self._normalize = normalize
        self._device = hardware.choose_device(device)
        self._model = loading.encoder_of(model).float().eval()
        self.device: str = str(self._device)
        self.precision: Precision = hardware.choose_precision(precision, self._device)
        self.max_length: int | None = loading.position_limit(self._model)
        self.vocab_size, self.width = self._measure()
        self.notes: list[str] = []
        forward = PackedForward if can_pack(self._model) else ExactLengthForward
        self.method: str = forward.method
        self._native = self._checked_native() if forward is PackedForward else None
        if not self._native:
            self._forward = forward(self._model, self._device, getattr(torch, self.precision))
            self.notes += self._forward.notes
        self._budget = hardware.token_budget(self._device)
        if self._native:
            self._budget = min(self._budget, native.TOKEN_BUDGET)

    @classmethod
    def load(
        cls,
        folder: Path,
        *,
        name: str,
        pooling: Pooling = "mean",
        normalize: bool = False,
        precision: Precision = "float32",
        device: str | None = None,
        trust_remote_code: bool = False,
    ) -> Self:
        """Load a folder written by `save_pretrained`. Messages call the model `name`."""
        hardware.choose_device(device)  # Fail before the slow part.
        model = loading.load_encoder(folder, name, trust_remote_code)
        return cls(
            model,
            name=name,
            pooling=pooling,
            normalize=normalize,
            precision=precision,
            device=device,
        )

    def encode(
        self, ids: Integers, offsets: Integers, on_progress: Callable[[int], None] | None = None
    ) -> NDArray[np.float32]:
        """Vectors [rows, width] in input order. `on_progress` gets each batch's count of rows."""
        offsets = offsets.astype(np.int64, copy=False)
        lengths = np.diff(offsets)
        self._check_rows(ids[offsets[0] : offsets[-1]], lengths)
        vectors = np.empty((len(lengths), self.width), np.float32)
        waiting = np.ones(len(lengths), np.bool_)
        batches = self._on_every_core if self._native else self._through_torch
        while len(rows := np.flatnonzero(waiting)):
            try:
                with closing(batches(ids, offsets, rows)) as results:
                    for done, found in results:
                        vectors[done], waiting[done] = found, False
                        if on_progress:
                            on_progress(len(done))
            except torch.OutOfMemoryError:
                self._halve_budget(int(lengths[waiting].max()))
        if self._normalize:
            vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)
        return vectors

    def _planned(self, offsets: Integers, rows: Integers, *, mix: bool) -> Iterator[list[Integers]]:
        for batch in plan_batches(offsets[rows + 1] - offsets[rows], self._budget, mix_lengths=mix):
            yield [rows[run] for run in batch]

    def _on_every_core(self, ids: Integers, offsets: Integers, rows: Integers) -> Results:
        def encode(runs: list[Integers]) -> tuple[Integers, NDArray[np.float32]]:
            assert self._native
            states = self._native([gather_run(ids, offsets, run) for run in runs])
            return np.concatenate(runs), np.concatenate([_pool(s, self._pooling) for s in states])

        pool = ThreadPoolExecutor(torch.get_num_threads())
        try:
            yield from pool.map(encode, self._planned(offsets, rows, mix=True))
        finally:
            pool.shutdown(cancel_futures=True)

    def _through_torch(self, ids: Integers, offsets: Integers, rows: Integers) -> Results:
        """A GPU has the next batch queued before this one's vectors are read."""
        last: tuple[Integers, Callable[[], Tensor]] | None = None
        for runs in self._planned(offsets, rows, mix=self._forward.mixes_lengths):
            vectors = self._encode_batch([gather_run(ids, offsets, run) for run in runs])
            if last:
                yield last[0], last[1]().numpy()
            last = np.concatenate(runs), hardware.start_fetching(vectors)
        if last:
            yield last[0], last[1]().numpy()

    @torch.inference_mode()
    def _checked_native(self) -> NativeForward | None:
        if not (kernels := native.kernels_for(self._model, self._device, self.precision)):
            return None
        forward = NativeForward(kernels, self._model, self.precision)
        row = np.arange(min(20, self.max_length or 20))[None] % self.vocab_size
        expected = last_hidden_state(self._model, torch.from_numpy(row)).flatten()
        found = torch.from_numpy(forward([row])[0]).flatten()
        if functional.cosine_similarity(found, expected, dim=0) >= _NATIVE_COSINE[self.precision]:
            return forward
        self.notes.append("Using torch's operators: the native kernels failed their self-check.")
        return None

    def _halve_budget(self, longest: int) -> None:
        if self._budget <= longest:
            raise SeqassetsError(
                f"{self.device} has too little memory for {self._name} and a row of {longest:,} "
                "tokens. Free it, lower precision: to bfloat16, or shorten the rows."
            ) from None
        self._budget //= 2
        self.notes.append(
            f"{self.device} ran out of memory; batches now hold {self._budget:,} tokens."
        )

    @torch.inference_mode()
    def worst_cosine(
        self, ids: Integers, offsets: Integers, vectors: NDArray[np.floating[Any]]
    ) -> float:
        """The lowest cosine of `vectors` to the stock float32 forward pass, run a row at a time.

        It is NaN if any vector is not finite, so test it as `not cosine >= bound`.
        """
        expected = torch.empty(len(offsets) - 1, self.width, dtype=torch.float64)
        for row in range(len(expected)):
            tokens = torch.tensor(ids[offsets[row] : offsets[row + 1]].astype(np.int64))
            expected[row] = _pool(last_hidden_state(self._model, tokens[None]), self._pooling)[0]
        cosines = functional.cosine_similarity(torch.tensor(vectors).double(), expected)
        return float(np.min(cosines.numpy(), initial=1.0))

    @torch.inference_mode()
    def _encode_batch(self, runs: list[NDArray[np.int64]]) -> Tensor:
        flat = torch.from_numpy(np.concatenate([run.ravel() for run in runs]))
        shapes = [torch.Size(run.shape) for run in runs]
        states = self._forward(unpack(hardware.to_device(flat, self._device), shapes))
        return torch.cat([_pool(hidden.float(), self._pooling) for hidden in states])

    @torch.no_grad()
    def _measure(self) -> tuple[int, int]:
        """The vocabulary's size and the vectors' width, which is not always `hidden_size`."""
        try:
            with loading.quiet_transformers():
                vocab_size = len(self._model.get_input_embeddings().weight)
                if can_pack(self._model):
                    return vocab_size, self._model.config.hidden_size
                row = torch.arange(min(8, self.max_length or 8)) % vocab_size
                return vocab_size, last_hidden_state(self._model, row[None]).shape[-1]
        except Exception as error:  # A model of images or sound fails in a way of its own.
            raise SeqassetsError(
                f"The model {self._name} cannot encode token ids: {loading.summarize(error)} "
                "Set model: to a model of text or other sequences."
            ) from error

    def _check_rows(self, ids: Integers, lengths: Integers) -> None:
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
        for token in int(ids.max()), int(ids.min()):
            if not 0 <= token < self.vocab_size:
                raise SeqassetsError(
                    f"A row has the token id {token}, but the model {self._name} has a vocabulary "
                    f"of {self.vocab_size} (ids 0 to {self.vocab_size - 1}). Set tokenizer: on "
                    "the tokenize stage to the tokenizer that belongs to this model."
                )


def _pool(hidden: States, pooling: Pooling) -> States:
    """[rows, length, width] to [rows, width]."""
    return hidden.mean(1) if pooling == "mean" else hidden[:, 0 if pooling == "cls" else -1]


def _check_choice(setting: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise UsageError(f'There is no {setting} "{value}". {suggest(value, choices)}')
