"""The modules that a sentence-transformers repository runs on a pooled vector, in torch."""

import json
from collections import OrderedDict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

_POOLED = "sentence_embedding"


def load_head(modules: Iterable[tuple[str, Path]], width: int) -> nn.Module:
    """Each module is given by its kind and its folder. Unless `width` is 0, it cuts the result."""
    head = nn.Sequential(*(_load(*module) for module in modules))
    return head.append(Truncate(width)) if width else head


def _load(kind: str, folder: Path) -> nn.Module:
    if kind not in ("Dense", "Dropout", "LayerNorm", "Normalize"):
        raise ValueError(f"the module {kind} is not known here")
    config = folder / "config.json"
    has_weights = kind in ("Dense", "LayerNorm")
    settings = json.loads(config.read_bytes()) if has_weights or config.exists() else {}
    if {settings.get(f"module_{end}_name") or _POOLED for end in ("input", "output")} != {_POOLED}:
        raise ValueError(f"{folder.name} does not work on the pooled vector")
    if not has_weights:
        return Normalize() if kind == "Normalize" else nn.Identity()
    layer: nn.Module
    if kind == "Dense":
        layer = Dense(settings)
    else:
        layer = nn.Sequential(OrderedDict(norm=nn.LayerNorm(settings["dimension"])))
    safe, pickled = folder / "model.safetensors", folder / "pytorch_model.bin"
    weights = load_file(safe) if safe.exists() else torch.load(pickled, "cpu", weights_only=True)
    layer.load_state_dict(weights)
    return layer.eval()


class Normalize(nn.Module):
    def forward(self, vectors: Tensor) -> Tensor:
        return functional.normalize(vectors)


class Truncate(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width

    def forward(self, vectors: Tensor) -> Tensor:
        return vectors[:, : self.width]


class Dense(nn.Module):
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
