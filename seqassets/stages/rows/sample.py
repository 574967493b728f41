from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import NonNegativeInt

from seqassets.stage_api import Batch, Exchange, Input, Output, Rows
from seqassets.stages.rows.choosing import ChoosingStage
from seqassets.stages.rows.ranking import content_hashes, lots, table_of


class Sample(ChoosingStage):
    """One row of the input, in its order, that a seeded hash of its content has drawn."""

    version = 1
    samples = True

    seed: NonNegativeInt = 0

    def _candidates(self, input: Input, parts: list[Rows]) -> tuple[Exchange, tuple[str, str]]:
        return input.exchange(self._hashes, parts).decide(lots), ("lot", "ascending")

    def _hashes(self, part: Rows) -> pa.Table:
        def hashes(rows: pa.RecordBatch) -> dict[str, Any]:
            return {
                "key": content_hashes(rows, f"sample {part.split}", self.seed),
                "group": self._groups(rows, part.split),
                "keep": self._takes_part(rows),
            }

        return table_of(part, None, hashes)

    def _kept(self, batch: Batch, is_chosen: NDArray[np.bool_], out: Output) -> Batch:
        out.leave(np.count_nonzero(~is_chosen))
        return batch.filter(is_chosen)
