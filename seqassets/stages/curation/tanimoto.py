"""The measure `tanimoto`, which is exact. The native side is `native/bits/tanimoto.h`."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from seqassets.stage_api import Compared, Holds, Rows
from seqassets.stage_api.columns import (
    Numbers,
    is_fingerprint,
    is_text,
    matrix_of,
    morgan,
    parse_smiles,
    row_hashes,
)
from seqassets.stages.curation.measure import Pairs, Proposal
from seqassets.stages.curation.tiles import STEP_ROWS, Matrix, TiledMeasure, in_blocks


def _holds_bytes(kind: pa.DataType) -> bool:
    is_packed = pa.types.is_fixed_size_list(kind) and kind.value_type == pa.uint8()
    return bool(is_packed and kind.list_size % 8 == 0)


@dataclass(frozen=True)
class Tanimoto(TiledMeasure):
    name: ClassVar[str] = "tanimoto"
    holds: ClassVar[Holds] = Holds(
        "SMILES, or what the fingerprint stage makes,", lambda t: is_text(t) or _holds_bytes(t)
    )
    default_threshold: ClassVar[float] = 0.6
    unfit_reason: ClassVar[str] = "invalid_smiles"

    @classmethod
    def is_default_for(cls, field: pa.Field) -> bool:
        return is_fingerprint(field)

    @property
    def description(self) -> str:
        return "the Tanimoto similarity of Morgan fingerprints, over all pairs"

    def compares_every_pair(self, rows: int) -> bool:
        return True

    def matrix(self, values: pa.Array) -> Matrix:
        return _fingerprints(values)[0]

    def similar_pairs(
        self, queries: Matrix, targets: Matrix, least: NDArray[np.float64], only_best: bool
    ) -> Pairs:
        from seqassets import _bits

        own, others = queries.view(np.uint64), targets.view(np.uint64)
        return Pairs(*_bits.similar_pairs(own, others, least, only_best))

    def tiles(self, compared: Compared, first: int | None) -> Proposal:
        """Tiles carry the fingerprints, since making one takes as long as 100,000 comparisons."""
        entries = compared.exchange(partial(_entries, column=self.column))
        tiles = in_blocks(entries.decide(_with_bits), len(compared), first)
        return Proposal(tiles, unfit=entries.decide(_with_problem))

    def tile_matrix(self, tile: pa.Table, places: Numbers, splits: list[Rows]) -> Matrix:
        return matrix_of(tile["bits"])[places]


def _fingerprints(values: pa.Array) -> tuple[Matrix, pa.Array]:
    """The packed bits, and the problem of each text that is no molecule."""
    if not is_text(values.type):
        return matrix_of(values), pa.nulls(len(values), pa.string())
    texts = values.to_pylist()
    molecules, causes = zip(*map(parse_smiles, texts), strict=True)
    problems = [f"{why}: {t}" if why and t else None for why, t in zip(causes, texts, strict=True)]
    return morgan(molecules), pa.array(problems, pa.string())


def _entries(part: Rows, column: str) -> pa.Table:
    batches = []
    for rows in part.select([column]).batches(STEP_ROWS):
        packed, problems = _fingerprints(rows[column])
        bits = pa.FixedSizeListArray.from_arrays(packed.ravel(), packed.shape[1])
        batch = pa.record_batch({"bits": bits, "problem": problems})
        batches.append(batch.append_column("hash", pa.array(row_hashes(batch, ["bits"])[:, 0])))
    return pa.Table.from_batches(batches).append_column("position", [np.arange(len(part))])


def _with_bits(entries: pa.Table) -> pa.Table:
    return entries.drop_columns("problem").filter(matrix_of(entries["bits"]).any(axis=1))


def _with_problem(entries: pa.Table) -> pa.Table:
    return entries.select(["position", "problem"]).filter(pc.is_valid(entries["problem"]))
