"""Running a model in the native kernels alone, once they have matched the stock model on it.

Importing torch and transformers and loading the stock model take seconds. So a check that has
passed is kept, with the place of each weight in the checkpoint, and later builds go by it.
"""

import json
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from seqassets.encoder.base import BaseEncoder, Floats, ModelFacts, Precision, Results
from seqassets.encoder.batches import Integers, TokenRows
from seqassets.encoder.modes import Mode
from seqassets.encoder.native import NativeForward
from seqassets.encoder.plain import PlainModel
from seqassets.encoder.records import Record

_TYPES = {"F32": "<f4", "F16": "<f2"}


class NativeParts(NamedTuple):
    """All that the native kernels need to run a model. All but `model` can be written as JSON."""

    model: PlainModel
    kernels: str
    """The name of their module."""
    precision: Precision
    modes: Sequence[Mode]
    skip: int
    normalize: bool
    probe: list[int]
    probe_mean: list[list[float]]
    """The mean of the stock model's hidden states for the ids in `probe`."""


class PassedCheck(NamedTuple):
    """On which rows the kernels gave the stock model's results in float32, up to rounding."""

    longest: int
    has_types: bool
    measures: dict[str, float]

    @classmethod
    def of(
        cls, sample: TokenRows, measures: dict[str, float], earlier: "PassedCheck | None"
    ) -> Self:
        """It also holds for all that an earlier check did."""
        longest, has_types, _ = earlier or (0, False, None)
        return cls(
            max(longest, int(sample.lengths.max())), has_types or _is_typed(sample), measures
        )

    def covers(self, sample: TokenRows) -> bool:
        """Far longer rows, and token types, take paths through the model that were not compared."""
        is_short = int(sample.lengths.max()) <= 2 * self.longest
        return is_short and (self.has_types or not _is_typed(sample))


def _is_typed(rows: TokenRows) -> bool:
    return rows.types is not None and bool(rows.types.any())


class _Place(NamedTuple):
    """Where a checkpoint holds an array."""

    file: str
    offset: int
    dtype: str
    shape: list[int]


class KeptEncoder(BaseEncoder):
    """Its `expected` vectors are those of the kernels in float32, for which `check` vouches."""

    device = "cpu"

    def __init__(
        self, parts: NativeParts, facts: ModelFacts, name: str, check: PassedCheck | None = None
    ) -> None:
        self._parts, self.facts, self._name, self.check = parts, facts, name, check
        self.precision, self._normalize, self.notes = parts.precision, parts.normalize, []
        kernels = import_module(parts.kernels)
        self._forward = NativeForward(kernels, parts.model, self.precision, _thread_count())
        self.description = f"on cpu, in {self.precision}, with {self._forward.description}"
        self._float32: KeptEncoder | None = None

    @classmethod
    def open(cls, record: Record, folder: Path, facts: ModelFacts, name: str) -> Self | None:
        """The encoder that was saved, unless its kernels now fail their self-check."""
        if not (found := record.read()):
            return None
        saved, arrays = found
        try:
            arrays |= _mapped(folder, {key: _Place(*at) for key, at in saved["places"].items()})
        except (OSError, TypeError, ValueError):  # Loading the checkpoint will say what is wrong.
            return None
        parts = NativeParts(PlainModel(arrays, *saved["model"]), *saved["parts"])
        encoder = cls(parts, facts, name, PassedCheck(*saved["check"]))
        probe = TokenRows(np.array(parts.probe), np.array([0, len(parts.probe)]))
        is_sound = encoder._forward.passes_self_check(probe, np.array(parts.probe_mean, np.float32))
        return encoder if is_sound else None

    def in_float32(self) -> "KeptEncoder":
        if self.precision == "float32":
            return self
        parts = self._parts._replace(precision="float32")
        self._float32 = self._float32 or KeptEncoder(parts, self.facts, self._name, self.check)
        return self._float32

    def _batches(self, tokens: TokenRows, rows: Integers, pools: bool) -> Results:
        options = self._parts.modes if pools else (), self._parts.skip, _thread_count()
        with closing(self._forward.on_every_core(tokens, rows, *options)) as results:
            for batch, pooled in results:
                yield batch, self._parts.model.through_head(pooled)

    def _reference_vectors(self, tokens: TokenRows, pools: bool) -> Floats:
        forward, parts = self.in_float32()._forward, self._parts
        singles = (tokens.take(np.array([row])) for row in range(len(tokens.lengths)))
        modes = parts.modes if pools else ()
        pooled = np.concatenate([forward(row, modes, parts.skip) for row in singles])
        return parts.model.through_head(pooled)


def keep(record: Record, folder: Path, parts: NativeParts, check: PassedCheck) -> None:
    """Write what `KeptEncoder.open` reads. Only weights that cannot be mapped are copied."""
    alike = defaultdict(list)
    for path in sorted(folder.glob("model*.safetensors")):
        # A stray file of such a name, which the model did not load, may hold anything.
        with suppress(Exception):
            stored = dict(_places_in(path))
            for key, array in _mapped(folder, stored).items():
                alike[_glimpse(array)].append((stored[key], array))
    # Weights are found by their values, since transformers renames some as it loads them.
    places, others = {}, {}
    for name, array in parts.model.arrays.items():
        equal = (place for place, found in alike[_glimpse(array)] if np.array_equal(found, array))
        if place := next(equal, None):
            places[name] = place
        else:
            others[name] = array
    saved = {"places": places, "model": parts.model[1:], "parts": parts[1:], "check": check}
    record.write(saved, others)


def _glimpse(array: NDArray[Any]) -> tuple[tuple[int, ...], bytes]:
    return array.shape, array.flat[:16].tobytes()


def _places_in(path: Path) -> Iterator[tuple[str, _Place]]:
    """The arrays of a safetensors file, of the types that numpy has."""
    with path.open("rb") as file:
        size = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(size))
    header.pop("__metadata__", None)
    for key, entry in header.items():
        if dtype := _TYPES.get(entry["dtype"]):
            yield key, _Place(path.name, 8 + size + entry["data_offsets"][0], dtype, entry["shape"])


def _mapped(folder: Path, places: dict[str, _Place]) -> dict[str, Floats]:
    """In float32. An array that the file holds in that type is read only as it is used."""
    files = {name: np.memmap(folder / name, mode="r") for name in {p.file for p in places.values()}}
    return {
        key: np.ndarray(shape, dtype, files[file], offset).astype(np.float32, copy=False)
        for key, (file, offset, dtype, shape) in places.items()
    }


def _thread_count() -> int:
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return int(limit) if limit.isdigit() and int(limit) else len(os.sched_getaffinity(0))
