"""Turn rows of token ids into vectors."""

import copy
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, Literal, Self

import torch
from torch import Tensor
from transformers import PreTrainedModel

from seqassets.encoder import hardware, loading, native
from seqassets.encoder.architectures import Architecture, can_pack, head_of, with_head
from seqassets.encoder.base import BaseEncoder, Floats, ModelFacts, Precision, Results
from seqassets.encoder.batches import Integers, TokenRows, plan_batches
from seqassets.encoder.kept import NativeParts
from seqassets.encoder.modes import Mode
from seqassets.encoder.native import NativeForward
from seqassets.encoder.packed import PackedForward
from seqassets.encoder.pooling import Readout
from seqassets.encoder.stock import ExactLengthForward, Reference, hidden_states
from seqassets.errors import SeqassetsError

Pooling = Literal["mean", "cls", "last", "logits"]
"""With "logits", the model is a classifier, and a row's vector is its score for each class."""
_MOST_WEIGHTS_LOADED_TWICE = 10**9


class Encoder(BaseEncoder):
    """A model that transformers loaded, whose own code gives the `expected` vectors.

    The model is put in float32 and evaluation mode, and is otherwise left as it is. It is also the
    reference, unless a second copy is given. `layer` is an index into transformers'
    `hidden_states`. `precision` is a floor: the attribute of that name tells what is really used.
    A GPU gets its memory back as soon as nothing refers to the encoder.
    """

    _device = torch.device("cpu")

    def __init__(
        self,
        model: PreTrainedModel,
        *,
        name: str | None = None,
        pooling: Pooling | Readout = "mean",
        layer: int = -1,
        normalize: bool = False,
        precision: Precision = "float32",
        device: str | None = None,
        reference: PreTrainedModel | None = None,
    ) -> None:
        self._name, self._normalize = name or type(model).__name__, normalize
        self._pooling = pooling
        self._device, self.notes = hardware.choose_device(device)
        self.device = str(self._device)
        self.precision = hardware.choose_precision(precision, self._device)
        if self._device.type == "cuda" and self.precision != precision:
            self.notes.append(
                f"This GPU has no {precision}, so the model runs in float32. Cards such as the T4 "
                "and the V100 are fast with precision: float16."
            )
        model, reference = model.float().eval(), (reference or model).float().eval()
        if pooling != "logits":
            model, reference = loading.encoder_of(model), loading.encoder_of(reference)
        mode = "cls" if pooling == "logits" else pooling
        readout = mode if isinstance(mode, Readout) else Readout((mode,))
        self.reference = Reference(reference, self._name, layer, readout)
        self.facts = _facts_of(self.reference, is_classifier=pooling == "logits")
        self.max_length = self.facts.max_length
        if pooling == "logits" and can_pack(model.base_model) and (head := head_of(model)):
            model, readout = model.base_model, readout._replace(head=head)
        self._modes, self._skip = readout.modes, readout.skip
        self._budget = hardware.token_budget(self._device)
        self._native: NativeForward | None = None
        self._native_parts: NativeParts | None = None
        self._float32: Encoder | None = None
        way = None
        # The error's traceback holds the weights that did fit, so it must be gone before they are.
        with suppress(torch.OutOfMemoryError):
            self._head = copy.deepcopy(readout.head).to(self._device) if readout.head else None
            way = self._choose_forward(model)
        if way is None:
            self._release()
            lower = ", set precision: bfloat16" if self.precision == precision == "float32" else ""
            raise SeqassetsError(
                f"{self.device} has too little memory for the weights of {self._name} in "
                f"{self.precision}. Free it{lower}, or set device: cpu."
            )
        self.description = (
            f"on {hardware.device_name(self._device)}, in {self.precision}, with {way}"
        )

    def __del__(self) -> None:
        self._release()

    @classmethod
    def load(
        cls,
        folder: Path,
        *,
        name: str,
        trust_remote_code: bool = False,
        ignore_weights: Sequence[str] = (),
        **options: Any,
    ) -> Self:
        """Load a folder written by `save_pretrained`. `options` are those of the constructor."""
        hardware.choose_device(options.get("device"))  # Fail before the slow part.
        is_classifier = options.get("pooling") == "logits"
        arguments = folder, name, trust_remote_code, is_classifier, ignore_weights
        model = loading.load_model(*arguments)
        # Whatever loading leaves to chance differs in a second copy, and so fails the comparison.
        is_small = model.num_parameters() <= _MOST_WEIGHTS_LOADED_TWICE
        reference = loading.load_model(*arguments) if is_small else None
        return cls(model, name=name, reference=reference, **options)

    def in_float32(self) -> "Encoder":
        if self.precision == "float32":
            return self
        self._float32 = self._float32 or Encoder(
            self.reference.model,
            name=self._name,
            pooling=self._pooling,
            layer=self.reference.layer,
            normalize=self._normalize,
            device=self.device,
        )
        return self._float32

    def native_parts(self) -> NativeParts | None:
        """All that it takes to run this model without torch, if the native kernels run it."""
        parts = None if self.notes else self._native_parts
        model = parts and with_head(parts.model, self._head)
        return parts._replace(model=model) if parts and model else None

    def _batches(self, tokens: TokenRows, rows: Integers, pools: bool) -> Results:
        modes = self._modes if pools else ()
        if self._native:
            options = modes, self._skip, torch.get_num_threads(), self._budget
            with closing(self._native.on_every_core(tokens, rows, *options)) as results:
                for batch, pooled in results:
                    yield batch, self._through_head(torch.from_numpy(pooled)).numpy()
            return
        lengths = tokens.lengths
        try:
            for batch, vectors in self._through_torch(tokens, rows, modes):
                lengths[batch] = 0
                yield batch, vectors
        except torch.OutOfMemoryError:
            self._halve_budget(int(lengths[rows].max()))

    def _reference_vectors(self, tokens: TokenRows, pools: bool) -> Floats:
        return self.reference.vectors(tokens, pools)

    def _release(self) -> None:
        for holder in ("_forward", "_head"):
            vars(self).pop(holder, None)
        hardware.release_memory(self._device)

    def _choose_forward(self, model: PreTrainedModel) -> str:
        """Set up the fastest way that is known to cover the model, and describe it."""
        layer, dtype = self.reference.layer, getattr(torch, self.precision)
        self._forward: PackedForward | ExactLengthForward
        if layer == 0 or not can_pack(model):
            self.method = "exact length"
            probe = self.reference.probe
            self._forward = ExactLengthForward(model, layer, probe, self._device, dtype)
            # A decoder finds each row's last token by its pad id, and without one takes one row.
            has_pad_id = getattr(model.config, "pad_token_id", None) is not None
            if model is not model.base_model and not has_pad_id:
                self._budget = 1
        else:
            self.method = "packed"
            parts = Architecture(model, model.config.num_hidden_layers if layer == -1 else layer)
            if forward := self._checked_native(model, parts):
                self._native, self._budget = forward, min(self._budget, native.TOKEN_BUDGET)
                return forward.description
            self._forward = PackedForward(parts, self._device, dtype)
        self.notes += self._forward.notes
        return self._forward.description

    @torch.inference_mode()
    def _checked_native(self, model: PreTrainedModel, parts: Architecture) -> NativeForward | None:
        if not (kernels := native.kernels_for(parts, self._device, self.precision)):
            return None
        plain, probe = parts.plain(), self.reference.probe
        forward = NativeForward(kernels, plain, self.precision, torch.get_num_threads())
        expected = hidden_states(model, probe, self.reference.layer).mean(1).numpy()
        if forward.passes_self_check(probe, expected):
            self._native_parts = NativeParts(
                plain,
                kernels.__name__,
                self.precision,
                self._modes,
                self._skip,
                self._normalize,
                probe.ids.tolist(),
                expected.tolist(),
            )
            return forward
        self.notes.append("Using torch's operators: the native kernels failed their self-check.")
        return None

    def _through_torch(self, tokens: TokenRows, rows: Integers, modes: Sequence[Mode]) -> Results:
        """A GPU has the next batch queued before this one's vectors are read."""
        last: tuple[Integers, Callable[[], Tensor]] | None = None
        lengths, mix = tokens.lengths[rows], self._forward.mixes_lengths
        for batch in map(rows.take, plan_batches(lengths, self._budget, mix_lengths=mix)):
            with torch.inference_mode():
                pooled = self._forward(tokens.take(batch), modes, self._skip)
                fetch = hardware.start_fetching(self._through_head(pooled))
            if last:
                yield last[0], last[1]().numpy()
            last = batch, fetch
        if last:
            yield last[0], last[1]().numpy()

    @torch.inference_mode()
    def _through_head(self, pooled: Tensor) -> Tensor:
        return pooled if self._head is None else self._head(pooled)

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


def _facts_of(reference: Reference, *, is_classifier: bool) -> ModelFacts:
    config = reference.model.config
    eos_id, classes = getattr(config, "eos_token_id", None), range(reference.width * is_classifier)
    has_code = getattr(config, "auto_map", None)
    return ModelFacts(
        width=reference.width,
        vocab_size=reference.vocab_size,
        max_length=reference.max_length,
        first_position=reference.first_position,
        token_types=reference.token_types,
        eos_id=eos_id if isinstance(eos_id, int) else None,
        labels=[str(config.id2label.get(n, f"LABEL_{n}")) for n in classes],
        problem_type=config.problem_type if is_classifier else None,
        computes_buffers=bool(has_code and loading.unsaved_buffers(reference.model)),
    )
