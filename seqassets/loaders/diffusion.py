"""Batches of token vectors, as Diffusion-LM trains on them."""

import math
import sys
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np
import pyarrow as pa
import torch
from torch.utils.data import get_worker_info

from seqassets.errors import UsageError, suggest
from seqassets.loaders.stepped import SteppedLoader

if TYPE_CHECKING:
    from seqassets.asset import Asset

Layout = Literal["transformer", "1d-unet", "conv-unet"]
Pair = tuple[torch.Tensor, dict[str, torch.Tensor]]

_DISTANCES_AT_ONCE = 1 << 23


class DiffusionBatches(SteppedLoader[Pair]):
    """Endless pairs of float32 vectors and a dict of int64 `input_ids`, `src_ids` and `src_mask`.

    `table` is a `token_table` asset or a matrix. A tensor is not copied, so the batches follow one
    that is being trained. Steps count on through the epochs, each of which drops its partial batch.

        batches = diffusion_batches(project.asset("e2e/rows"), project.asset("e2e/table"))
        vectors, condition = next(batches)
    """

    def __init__(
        self,
        rows: "Asset",
        table: "Asset | torch.Tensor",
        split: str = "train",
        batch_size: int = 64,
        *,
        layout: Layout = "transformer",
        deterministic: bool = False,
        eigen_transform: Mapping[str, Any] | None = None,
        noise_level: float = 0.0,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        super().__init__(rank, world_size)
        if layout not in get_args(Layout):
            raise UsageError(f'There is no layout "{layout}". {suggest(layout, get_args(Layout))}')
        if not 0 <= noise_level < math.inf:
            raise UsageError(f"noise_level is {noise_level}. Give 0 or more.")
        row_count = sum(file.part.rows for file in rows._snapshot.files_of(split))
        if row_count < batch_size * self.world_size:
            raise UsageError(
                f'The split "{split}" of {rows.name} has {row_count:,} rows, fewer than one '
                f"batch of {batch_size * self.world_size:,}. Lower batch_size."
            )
        schema: pa.Schema = rows._snapshot.schema
        sources = [name for name in ("src_ids", "src_mask") if name in schema.names]
        self._columns = ["input_ids", *sources]
        self._loader = rows.loader(
            split,
            batch_size,
            seed=seed,
            shuffle=not deterministic,
            drop_last=True,
            rank=rank,
            world_size=world_size,
            columns=self._columns,
        )
        lengths = self._loader._stored_lengths()
        self._length, self._side = int(lengths[0]), math.isqrt(lengths[0])
        if lengths.min() < lengths.max():
            raise UsageError(
                f"The rows of {rows.name} differ in length. Give a pack stage's asset."
            )
        if layout == "conv-unet" and self._side**2 != self._length:
            raise UsageError(
                f"conv-unet needs a length that is a square, and {rows.name} has {self._length}. "
                f"Pack to {self._side**2} or {(self._side + 1) ** 2}, or choose another layout."
            )
        self._table = _matrix(table, rows)
        self._eigen = _eigen(eigen_transform, self._length, self._table)
        self._layout, self._noise_level, self._seed = layout, noise_level, seed

    def decode(self, vectors: torch.Tensor) -> torch.Tensor:
        """For a batch in this layout, the id of the table's nearest row to each vector: [B, L].

        With no noise, this undoes the look-up.

            assert batches.decode(vectors).equal(condition["input_ids"])
        """
        width = self._table.shape[1]
        wanted = self._laid_out(torch.empty(1, self._length, width)).shape[1:]
        if vectors.shape[1:] != wanted:
            raise UsageError(
                f"These vectors have the shape {list(vectors.shape)}. "
                f"Give a batch of {list(wanted)}, as the layout {self._layout} has."
            )
        # In float32, rows that lie close together far from the origin cannot be told apart.
        table = self._table.cpu().double()
        points = vectors.detach().cpu().double()
        points = points if self._layout == "transformer" else points.flatten(2).transpose(1, 2)
        if self._eigen:
            mean, mapping = (tensor.cpu().double() for tensor in self._eigen)
            points = points.flatten(1) @ torch.linalg.pinv(mapping) + mean
        chunks = points.reshape(-1, width).split(max(1, _DISTANCES_AT_ONCE // len(table)))
        ids = torch.cat([torch.cdist(chunk, table).argmin(1) for chunk in chunks])
        return ids.reshape(-1, self._length).to(vectors.device)

    def __iter__(self) -> Iterator[Pair]:
        return super().__iter__() if get_worker_info() else self

    def __next__(self) -> Pair:
        epoch, step = self._upcoming()
        batch = self._batch(epoch, step)
        self._seek(epoch, step + 1)
        return batch

    def __len__(self) -> int:
        raise TypeError("These batches have no end, and so no length.")

    def __bool__(self) -> bool:
        return True

    def _step_count(self, epoch: int) -> int:
        return sys.maxsize

    def _order_settings(self) -> dict[str, Any]:
        return self._loader._order_settings()

    def _batch(self, epoch: int, step: int) -> Pair:
        passed, step = divmod(step, self._steps_in_an_epoch())
        found = self._loader._batch(epoch + passed, step)
        assert found is not None, "every rank has a whole batch"
        ids = {name: found[name].long() for name in self._columns}
        if (highest := int(ids["input_ids"].max())) >= len(self._table):
            raise UsageError(
                f"A row has the id {highest:,}, and the table only {len(self._table):,} rows. "
                "Give the table that was made for these ids."
            )
        on_device = ids["input_ids"].to(self._table.device)
        vectors = torch.nn.functional.embedding(on_device, self._table).float()
        if self._eigen:
            mean, mapping = self._eigen
            vectors = ((vectors.flatten(1) - mean) @ mapping).view_as(vectors)
        if self._noise_level:
            random = np.random.default_rng([self._seed, epoch + passed, step + 1, self.rank])
            noise = torch.from_numpy(random.standard_normal(vectors.shape, np.float32))
            vectors += self._noise_level * noise.to(vectors.device)
        return self._laid_out(vectors), ids

    def _steps_in_an_epoch(self) -> int:
        return self._loader._row_count // (self._loader._order.global_batch_size or 1)

    def _laid_out(self, vectors: torch.Tensor) -> torch.Tensor:
        if self._layout == "transformer":
            return vectors
        channels = vectors.transpose(1, 2).contiguous()
        return channels if self._layout == "1d-unet" else channels.unflatten(2, [self._side] * 2)


def _matrix(table: "Asset | torch.Tensor", rows: "Asset") -> torch.Tensor:
    from safetensors.torch import load_file

    if not isinstance(table, torch.Tensor) and hasattr(table, "arrow"):
        if not (file := table.path / "random_emb.safetensors").exists():
            raise UsageError(f"{table.name} holds no table. Give a token_table stage's asset.")
        table._snapshot.check_public_files(file.name)
        table = load_file(file)["weight"]
    if not isinstance(table, torch.Tensor) or table.ndim != 2:
        raise UsageError("Give as the table an asset, or a tensor of shape [vocabulary, width].")
    if len(table) < (rows.vocab_size or 0):
        raise UsageError(
            f"{rows.name} has a vocabulary of {rows.vocab_size:,}, and the table only "
            f"{len(table):,} rows. Give the table that was made for these ids."
        )
    return table.detach()


def _eigen(
    transform: Mapping[str, Any] | None, length: int, table: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor] | None:
    if transform is None:
        return None
    size = length * table.shape[1]
    mean, mapping = (
        torch.as_tensor(transform.get(key, []), dtype=torch.float32, device=table.device)
        for key in ("mean", "map")
    )
    if mean.numel() != size or mapping.shape != (size, size):
        raise UsageError(
            f'A sample has {size:,} numbers, so eigen_transform needs a "mean" of as many and a '
            f'"map" of [{size}, {size}]. They are {list(mean.shape)} and {list(mapping.shape)}.'
        )
    return mean.flatten(), mapping


diffusion_batches = DiffusionBatches
