"""One version of an asset, opened for reading."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import pyarrow as pa

from seqassets.columns.tokens import TokenInfo
from seqassets.errors import SeqassetsError
from seqassets.store.snapshot import Snapshot
from seqassets.store.versions import Versions

if TYPE_CHECKING:
    import datasets
    import pandas

    from seqassets.loaders.loader import Loader


class Asset:
    """One version of an asset, to read as Arrow, a dataset, a data frame or batches.

    `Project.asset` gives one. It never changes: a later build leaves it as it is. Rows are checked
    against their checksums before they are given, and damage raises `SeqassetsError`.

        asset = seqassets.open("seqassets.yaml").asset("zinc/tokens")
    """

    def __init__(self, snapshot: Snapshot, project_folder: Path | None = None) -> None:
        self._snapshot, self._project_folder = snapshot, project_folder

    def __repr__(self) -> str:
        return f"<Asset {self.name} {self.version or '(partial)'}>"

    @property
    def name(self) -> str:
        """As in `zinc/tokens`."""
        return self._snapshot.asset

    @property
    def version(self) -> str | None:
        """The id that `Project.asset` takes as `version=`. None while a build is unfinished."""
        return self._snapshot.version.id if self._snapshot.version else None

    @property
    def path(self) -> Path:
        """This version's own folder. Unlike the link `store/<pipeline>/<stage>`, it never moves.

        If the asset shares its columns, the first use writes a plain copy of its rows there.
        From a bucket, the first use fetches all of the asset to a folder in the user's cache.
        What another program reads from it is not checked.

            lengths = pickle.loads((asset.path / "train.pkl").read_bytes())
        """
        snapshot = self._snapshot
        if not snapshot.version or snapshot.version.is_in_place:
            why = "is read in place" if self.version else "is only partly built"
            raise SeqassetsError(f"{self.name} {why}, so it has no folder. Use .arrow() instead.")
        return Versions(snapshot.store, self.name).make_plain(snapshot.version)

    @property
    def splits(self) -> list[str]:
        """As in `["train", "test"]`. An asset of files has none."""
        return list(self._snapshot.splits)

    @property
    def vocab_size(self) -> int | None:
        """The size of the vocabulary behind `input_ids`, if that is known."""
        schema = self._snapshot.schema
        if schema is None or "input_ids" not in schema.names:
            return None
        return TokenInfo.of(schema.field("input_ids")).vocab_size

    def arrow(self, split: str = "train") -> pa.Table:
        """The split's rows, mapped from disk. The first call reads them once, to check them.

        Up to 256 MB that are read in place get copied. So do shared columns from which a stage
        dropped rows, into memory or above that size into the store's cache.

            first_ids = asset.arrow("test")["input_ids"][0].as_py()
        """
        return self._snapshot.table(split)

    def dataset(self, split: str = "train") -> "datasets.Dataset":
        """The split as a Hugging Face dataset. What `map` and its kin write goes to its cache.

        The split's files are read once, to check them.

            trainer = Trainer(model, train_dataset=asset.dataset("train"))
        """
        from seqassets.store.hugging_face import dataset_of

        return dataset_of(self._snapshot, split)

    def pandas(self, split: str = "train") -> "pandas.DataFrame":
        """A copy of the split's rows, in memory.

        Integers with nulls become floats, or Python's own integers where floats would round them.

            counts = asset.pandas("train")["label"].value_counts()
        """
        table = self.arrow(split)
        return table.to_pandas(integer_object_nulls=any(map(_floats_would_round, table.columns)))

    def search(
        self,
        query: Any,
        k: int = 5,
        split: str = "train",
        *,
        column: str | None = None,
        columns: Sequence[str] = (),
        prompt: str | None = None,
    ) -> pa.Table:
        """The `k` rows nearest to a text or a vector, best first, as their `row` and `score`.

        The search is exact: by cosine, or for fingerprints by Tanimoto, with a SMILES as the text.
        For a list of queries, a first column `query` has each one's number. `columns` adds the
        rows' own. `prompt` goes before a text, in place of the model's prefix for queries.

            hits = asset.search("a storm at sea", k=5, columns=["text"])
        """
        from seqassets.search.nearest import nearest, values_at

        found = nearest(self._snapshot, self._project_folder, query, k, split, column, prompt)
        if names := [columns] if isinstance(columns, str) else list(dict.fromkeys(columns)):
            values = values_at(self._snapshot, split, found["row"].to_numpy(), names)
            for field, own in zip(values.schema, values.columns, strict=True):
                name = f"{field.name}_1" if field.name in found.schema.names else field.name
                found = found.append_column(field.with_name(name), own)
        return found

    def loader(
        self,
        split: str = "train",
        batch_size: int | None = None,
        *,
        seed: int = 0,
        shuffle: bool = True,
        drop_last: bool | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        columns: Sequence[str] | None = None,
        pad_id: int | None = None,
        padding_side: Literal["left", "right"] = "right",
        group_by_length: bool = False,
        max_tokens: int | None = None,
        labels: Literal["causal"] | None = None,
    ) -> "Loader":
        """Dicts of PyTorch tensors, in an order that seed, epoch and step alone decide.

        `batch_size` (32, unless `max_tokens` is given) and `max_tokens` are for one rank.
        `labels="causal"` adds the labels that a language model is pretrained on. An incomplete
        last batch is dropped from a training split and kept in any other, unless `drop_last` says.
        From a bucket, rows are fetched ahead of their use, and mixed within a moving window.

            for batch in asset.loader("train", batch_size=32, seed=0):
                model(**batch)
        """
        from seqassets.loaders.loader import Loader, StreamingLoader

        return (StreamingLoader if self._snapshot.store.url else Loader)(
            self._snapshot,
            split,
            batch_size=batch_size,
            seed=seed,
            shuffle=shuffle,
            drop_last=drop_last,
            rank=rank,
            world_size=world_size,
            columns=columns,
            pad_id=pad_id,
            padding_side=padding_side,
            group_by_length=group_by_length,
            max_tokens=max_tokens,
            labels=labels,
        )


def _floats_would_round(column: pa.ChunkedArray) -> bool:
    import pyarrow.compute as pc

    if not (pa.types.is_integer(column.type) and column.null_count):
        return False
    return any(abs(limit or 0) > 2**53 for limit in pc.min_max(column).as_py().values())
