"""What a sentence-transformers repository does after its transformer, by its `modules.json`."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from seqassets.encoder.loading import first_line
from seqassets.encoder.pooling import Mode, Readout
from seqassets.errors import SeqassetsError

# By the name in `pooling_mode`: ours, and the flag of older files. Flags are joined in this order.
_MODES: dict[str, tuple[Mode, str]] = {
    "cls": ("cls", "cls_token"),
    "max": ("max", "max_tokens"),
    "mean": ("mean", "mean_tokens"),
    "mean_sqrt_len_tokens": ("mean_sqrt_len_tokens", "mean_sqrt_len_tokens"),
    "weightedmean": ("weightedmean", "weightedmean_tokens"),
    "lasttoken": ("last", "lasttoken"),
}
_POOLED = "sentence_embedding"


class _Module(NamedTuple):
    kind: str
    folder: Path


class SentenceModules:
    """The modules of the repository in `folder`. Messages call it `name`."""

    def __init__(self, folder: Path, name: str) -> None:
        self._folder, self._name = folder, name

    @property
    def exist(self) -> bool:
        return (self._folder / "modules.json").exists()

    def steps(self) -> list[str]:
        """The modes of pooling, and then the later modules, such as `["mean", "Normalize"]`."""
        try:
            pooling, *later = self._after_transformer()
            return [*_modes(pooling), *(module.kind for module in later)]
        except Exception as error:  # A damaged file fails in a way of its own.
            raise self._unusable(error) from error

    def readout(self) -> Readout:
        try:
            pooling, *later = self._after_transformer()
            head = nn.Sequential(*map(_load, later))
            if width := self._optional("config_sentence_transformers.json").get("truncate_dim"):
                head.append(_Truncate(int(width)))
            return Readout(_modes(pooling), head)
        except Exception as error:  # So do damaged weights.
            raise self._unusable(error) from error

    def max_length(self) -> int | None:
        """The length at which sentence-transformers cuts a row, if the repository sets one."""
        length = self._optional("sentence_bert_config.json").get("max_seq_length")
        return length if isinstance(length, int) else None

    def lowers_case(self) -> bool:
        """Whether sentence-transformers lower-cases each text, whatever the tokenizer does."""
        return bool(self._optional("sentence_bert_config.json").get("do_lower_case"))

    def default_prompt(self) -> str | None:
        """The text that sentence-transformers puts before every row, if there is one."""
        settings = self._optional("config_sentence_transformers.json")
        prompt: str | None = (settings.get("prompts") or {}).get(
            settings.get("default_prompt_name")
        )
        return prompt

    def _optional(self, name: str) -> dict[str, Any]:
        path = self._folder / name
        try:
            return dict(_read(path)) if path.exists() else {}
        except (ValueError, TypeError) as error:
            raise self._unusable(error) from error

    def _after_transformer(self) -> list[_Module]:
        if not self.exist:
            raise ValueError("it has no modules.json")
        modules: list[_Module] = []
        for entry in _read(self._folder / "modules.json"):
            library, *_, kind = entry["type"].split(".")
            if library != "sentence_transformers":
                raise ValueError(f"the module {entry['type']} is code of its own")
            # Only such folders are fetched, and count in a local model's fingerprint.
            if modules and not (entry["path"][:1].isdigit() and "/" not in entry["path"]):
                raise ValueError(f"the folder {entry['path']!r} is not named like 1_Pooling")
            modules.append(_Module(kind, self._folder / entry["path"]))
        if modules[:1] != [("Transformer", self._folder)]:
            raise ValueError("its first module is not the transformer in its own folder")
        if [module.kind for module in modules[1:2]] != ["Pooling"]:
            raise ValueError("its second module is not Pooling")
        return modules[1:]

    def _unusable(self, error: Exception) -> SeqassetsError:
        return SeqassetsError(
            f"Cannot follow the sentence-transformers modules of {self._name}: {first_line(error)} "
            "Set pooling: to mean, cls or last."
        )


def _read(path: Path) -> Any:
    return json.loads(path.read_bytes())


def _modes(pooling: _Module) -> tuple[Mode, ...]:
    settings = _read(pooling.folder / "config.json")
    flagged = [name for name, (_, flag) in _MODES.items() if settings.get(f"pooling_mode_{flag}")]
    names = settings.get("pooling_mode") or flagged or "mean"
    names = [names] if isinstance(names, str) else names
    if unknown := set(names) - set(_MODES):
        raise ValueError(f"the pooling mode {min(unknown)} is not known here")
    return tuple(_MODES[name][0] for name in names)


def _load(module: _Module) -> nn.Module:
    if module.kind not in ("Normalize", "Dense"):
        raise ValueError(f"only Dense and Normalize can come after Pooling, and not {module.kind}")
    config = module.folder / "config.json"
    settings = _read(config) if module.kind == "Dense" or config.exists() else {}
    if {settings.get(f"module_{end}_name") or _POOLED for end in ("input", "output")} != {_POOLED}:
        raise ValueError(f"{module.folder.name} does not work on the pooled vector")
    if module.kind == "Normalize":
        return _Normalize()
    dense, safe = _Dense(settings), module.folder / "model.safetensors"
    pickled = module.folder / "pytorch_model.bin"
    weights = load_file(safe) if safe.exists() else torch.load(pickled, "cpu", weights_only=True)
    dense.load_state_dict(weights)
    return dense.eval()


class _Normalize(nn.Module):
    def forward(self, vectors: Tensor) -> Tensor:
        return functional.normalize(vectors)


class _Truncate(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self._width = width

    def forward(self, vectors: Tensor) -> Tensor:
        return vectors[:, : self._width]


class _Dense(nn.Module):
    """Its parts are named as they are in the module's file of weights."""

    def __init__(self, settings: dict[str, Any]) -> None:
        super().__init__()
        inputs, outputs = settings["in_features"], settings["out_features"]
        activation = settings.get("activation_function", "torch.nn.Tanh")
        if not activation.startswith("torch.nn."):
            raise ValueError(f"the activation {activation} is not one of torch's")
        self.linear = nn.Linear(inputs, outputs, settings.get("bias", True))
        self.activation_function = getattr(nn, activation.rpartition(".")[2])()
        self.residual: nn.Module | None = None
        if settings.get("use_residual"):
            self.residual = (
                nn.Identity() if inputs == outputs else nn.Linear(inputs, outputs, False)
            )

    def forward(self, vectors: Tensor) -> Tensor:
        result: Tensor = self.activation_function(self.linear(vectors))
        return result if self.residual is None else result + self.residual(vectors)
