"""What the engine tells a stage of its surroundings, and what it may look up in the store."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from typing import IO, TYPE_CHECKING, TypeVar

from seqassets.stage_api.other_rows import OtherRows
from seqassets.stage_api.resources import Resource
from seqassets.store.layout import Store
from seqassets.store.name_lists import load_name_list
from seqassets.store.shards.rows import AssetFiles
from seqassets.store.tokenizers import StoredTokenizer

if TYPE_CHECKING:
    from seqassets.stage_api.stage import Stage

S = TypeVar("S", bound="Stage")


@dataclass(frozen=True)
class Context:
    """Where a stage finds what lies outside its rows. `bind` gives it one."""

    store: Store
    resources: Mapping[str, Resource]
    """By setting, the file, model or asset that it names."""
    lookups: Mapping[str, AssetFiles]
    """By setting of the type `Other`, that asset's rows."""


def bind(stage: S, context: Context) -> S:
    """A copy of the stage that can find what its settings name."""
    others = {name: OtherRows(context.store, files) for name, files in context.lookups.items()}
    bound = stage.model_copy(update=others)
    bound._context = context
    return bound


def find_tokenizer(stage: "Stage", name: str | None) -> StoredTokenizer | None:
    """The tokenizer that a column of ids names in its metadata, if the store has it."""
    return StoredTokenizer.load(stage._context.store, name or "")


def save_tokenizer(stage: "Stage", tokenizer: StoredTokenizer) -> None:
    """Keep a tokenizer in the store, so that `show` and the UI decode the ids that name it."""
    tokenizer.save(stage._context.store)


def load_gene_list(stage: "Stage", key: str) -> list[str]:
    """The gene ids that a cell's `gene_list` column refers to."""
    return load_name_list(stage._context.store, key)


def temporary_file(stage: "Stage") -> IO[bytes]:
    """For `plan`: an open file on the store's disk, for what does not fit in memory."""
    # The file has no name, so it outlives the folder.
    with stage._context.store.scratch() as folder:
        return tempfile.TemporaryFile(dir=folder)
