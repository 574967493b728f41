"""An asset of prompts, behind the interface of the dataset class of MLPerf's GPT-J benchmark."""

import operator
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import accumulate
from numbers import Integral
from typing import TYPE_CHECKING, Any, TypeVar

import pyarrow as pa
import torch

from seqassets.columns.tokens import TokenInfo, real_tokens
from seqassets.errors import UsageError, import_extra

if TYPE_CHECKING:
    from seqassets.asset import Asset

T = TypeVar("T")

_MAPPED_FILES = 1000

_COLUMNS = ("prompt", "input_ids", "prompt_length")
_READ = (*_COLUMNS, "target", "attention_mask")


class SampleLibrary:
    """Sample `i` is row `i` of the split. Opening reads no row, and a sample holds no answer.

    An override of None or 0 means all. Otherwise 0 < perf_count <= count <= rows.

        library = SampleLibrary(project.asset("news/prompts"), perf_count_override=1000)
        ids = library.source_encoded_input_ids[0]
    """

    def __init__(
        self,
        asset: "Asset",
        split: str = "train",
        total_count_override: int | None = None,
        perf_count_override: int | None = None,
    ) -> None:
        self._name, self._files = asset.name, asset._snapshot.files_of(split)
        self._schema: pa.Schema = asset._snapshot.schema
        for column in _COLUMNS:
            self._require(column, "Open an asset that the prompt stage made.")
        self._starts = [0, *accumulate(file.part.rows for file in self._files)]
        if not (rows := self._starts[-1]):
            raise UsageError(f'The split "{split}" of {asset.name} has no rows. Name another.')
        whole = f"the rows of {asset.name}"
        self.count = _overridden(rows, whole, "total_count_override", total_count_override)
        self.perf_count = _overridden(
            self.count, "the total count", "perf_count_override", perf_count_override
        )
        self._tables: dict[int, pa.Table] = {}
        self._loaded: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

    @property
    def sources(self) -> Sequence[str]:
        """The text of each prompt."""
        return _Samples(self.count, lambda index: self._text("prompt", index))

    @property
    def targets(self) -> Sequence[str]:
        """The reference answers. A row that has none gives an empty one."""
        self._require("target", "Name the answers with fields: {output: COLUMN} in its stage.")
        return _Samples(self.count, lambda index: self._text("target", index))

    @property
    def source_encoded_input_ids(self) -> Sequence[torch.Tensor]:
        """int64 tensors of shape [1, n]."""
        return _Samples(self.count, lambda index: self._tensors(index)[0])

    @property
    def source_encoded_attn_masks(self) -> Sequence[torch.Tensor]:
        return _Samples(self.count, lambda index: self._tensors(index)[1])

    @cached_property
    def qsl(self) -> Any:
        """LoadGen's handle. Pass it to `DestroyQSL` when the run is over."""
        return import_extra("mlperf_loadgen", "loadgen").ConstructQSL(
            self.count, self.perf_count, self.LoadSamplesToRam, self.UnloadSamplesFromRam
        )

    def LoadSamplesToRam(self, indices: Iterable[int]) -> None:
        """Copy these samples' tensors into memory, so that a timed run does not read the disk."""
        for index in indices:
            self._loaded[_checked(index, self.count)] = self._tensors(index)

    def UnloadSamplesFromRam(self, indices: Iterable[int]) -> None:
        """Free them. They can still be read, from the disk."""
        for index in indices:
            self._loaded.pop(_checked(index, self.count), None)

    def batch(self, indices: Iterable[int]) -> dict[str, torch.Tensor]:
        """`input_ids` and `attention_mask`, padded on the left.

        That suits a model that generates.

            answers = model.generate(**library.batch([0, 1, 2]))
        """
        samples = [self._tensors(index)[0][0] for index in indices]
        lengths = torch.tensor([len(ids) for ids in samples], dtype=torch.int64)
        width = max(map(len, samples), default=0)
        mask = torch.arange(width) >= width - lengths[:, None]
        pad_id = TokenInfo.of(self._schema.field("input_ids")).pad_id
        if pad_id is None and not mask.all():
            raise UsageError(f"No pad id is known for {self._name}. Set pad_id: in its stage.")
        ids = torch.full(mask.shape, pad_id or 0, dtype=torch.int64)
        if samples:
            ids[mask] = torch.cat(samples)
        return {"input_ids": ids, "attention_mask": mask.long()}

    def _tensors(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        index = _checked(index, self.count)
        if loaded := self._loaded.get(index):
            return loaded
        row = self._row(index)
        prompt = real_tokens(row)[0][: row["prompt_length"][0].as_py()]
        ids = torch.tensor(prompt[None], dtype=torch.int64)
        return ids, torch.ones_like(ids)

    def _text(self, column: str, index: int) -> str:
        return str(self._row(index)[column][0].as_py() or "")

    def _row(self, index: int) -> pa.RecordBatch:
        number = bisect_right(self._starts, index) - 1
        if number not in self._tables:
            # A process can map only so many files.
            if len(self._tables) >= _MAPPED_FILES:
                self._tables.clear()
            self._tables[number] = self._files[number].table(_READ)
        return self._tables[number].slice(index - self._starts[number], 1).to_batches()[0]

    def _require(self, column: str, remedy: str) -> None:
        if column not in self._schema.names:
            raise UsageError(f'{self._name} has no column "{column}". {remedy}')


class _Samples(Sequence[T]):
    """A list whose items are read when asked for."""

    def __init__(self, count: int, read: Callable[[int], T]) -> None:
        self._count, self._read = count, read

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self._read(number) for number in range(self._count)[index]]
        return self._read(_checked(index, self._count))


def _checked(index: int, count: int) -> int:
    if not -count <= (number := operator.index(index)) < count:
        raise IndexError(f"There is no sample {number:,}. The library has 0 to {count - 1:,}.")
    return number % count


def _overridden(most: int, meaning: str, setting: str, override: Any) -> int:
    if override is None:
        return most
    is_whole = isinstance(override, Integral) and not isinstance(override, bool)
    if not (is_whole and 0 <= override <= most):
        raise UsageError(
            f"{setting} is {override!r}. Give a whole number from 1 to {most:,} ({meaning}), "
            "or None for all."
        )
    return int(override) or most
