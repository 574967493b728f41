"""Results that need not be computed: those in the store, and those of a shard's repeated rows."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from itertools import product
from typing import IO, TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqassets.stage_api import Published, Task, resource_identity
from seqassets.stage_api.columns import Hashes, Numbers
from seqassets.stages.embeddings.loaded_model import LoadedModel, Select
from seqassets.stages.embeddings.model_inputs import TYPES

if TYPE_CHECKING:
    from seqassets.store.records import Manifest, Recipe
    from seqassets.store.shards.keyed_rows import KeyedRows


# Published results are copied only if these are as they were. Pooling is compared by its effect.
_DECISIVE_SETTINGS = ("subfolder", "precision", "trust_remote_code", "layer", "dtype")


class StoredResults(NamedTuple):
    rows: "KeyedRows"
    code: str | None
    """The version of the stage that made them, if that is known."""
    output: str
    """The setting `output` that named their columns."""
    measures: list[dict[str, float]] | None = None
    """Of each shard, if this version of the stage computed, stored and checked it in float32."""


class ReusingModel(LoadedModel):
    """Knows which recipes gave the results that this stage would give."""

    output: str

    _published_rows: StoredResults | None = None

    def _files_to_compare(self, code: str, settings: Mapping[str, Any]) -> list[Select]:
        """Each way in which such a recipe may have picked the model's files, if it pooled alike."""
        return [self._model_files]

    def _was_accurate(self, manifest: "Manifest") -> bool:
        """Version 1 published some wrong results with a warning. They must not be copied."""
        warnings = " ".join(manifest.warnings)
        was_rounded = "of the spread between rows" in warnings and self.precision != "float32"
        lost_types = f"{TYPES} is not used" in warnings and self._facts.token_types
        return not (was_rounded or lost_types)

    def _rows_to_copy(self, task: Task) -> StoredResults:
        """The stored rows whose results hold."""
        # A build that did not finish left shards that no version has.
        for recipe, params in product(self._version_1_recipes, ({"correction": 1}, {})):
            if shard := Published.of_task(self, task, params, **recipe):
                return self._sound_results(shard)
        if self._published_rows is None:
            self._published_rows = StoredResults(task.previous, None, self.output)
            if (current := task.published) and self._gave_the_same_results(current.recipe):
                self._published_rows = self._sound_results(current)
        return self._published_rows

    def _sound_results(self, published: Published) -> StoredResults:
        recipe, default = published.recipe, type(self).model_fields["output"].default
        output = recipe.settings.get("output", default)
        measures = []

        def is_sound(manifest: "Manifest") -> bool:
            measures.append(manifest.measures)
            return self._was_accurate(manifest)

        rows = published.keyed_rows(is_sound)
        # Whether 16 bits are accurate enough depends on which rows share a shard.
        is_exact = recipe.code != "1" and not recipe.settings.keys() & {"precision", "dtype"}
        return StoredResults(rows, recipe.code, output, measures if is_exact else None)

    @cached_property
    def _version_1_recipes(self) -> list[dict[str, Any]]:
        """The recipes under which version 1 of the stage gave the results that are wanted."""
        names = {*_DECISIVE_SETTINGS, "output", "normalize", "drop"}
        others = self.model_dump(mode="json", exclude_defaults=True, include=names)
        recipes = []
        for pooling in None, "cls", "last", "model":
            settings = dict(sorted((others | ({"pooling": pooling} if pooling else {})).items()))
            recipes += [
                {"use": self._use, "code": "1", "settings": settings, "resources": {"model": model}}
                for model in self._model_identities("1", settings)
            ]
        return recipes

    def _gave_the_same_results(self, recipe: "Recipe") -> bool:
        """Whether that recipe ran this model in this way. A row's key covers the model's input."""
        if recipe.use != self._use or recipe.code not in ("1", "2"):
            return False
        for name, setting in type(self).model_fields.items():
            earlier = recipe.settings.get(name, setting.default)
            if name in _DECISIVE_SETTINGS and earlier != getattr(self, name):
                return False
        return recipe.resources["model"] in self._model_identities(recipe.code, recipe.settings)

    def _model_identities(self, code: str, settings: Mapping[str, Any]) -> set[str]:
        return {
            resource_identity(self, "model", partial(self._in_subfolder, select=select))
            for select in self._files_to_compare(code, settings)
        }

    @property
    def _use(self) -> str:
        return type(self).__name__.lower()


class RepeatedRows:
    """Knows which rows of a shard repeat earlier ones, and keeps those vectors in a mapped file."""

    def __init__(self, keys: Hashes, temporary_file: Callable[[], IO[bytes]]) -> None:
        _, firsts, kinds, counts = np.unique(keys.view("V16").ravel(), True, True, True)
        self._first = firsts[kinds]
        repeated = counts > 1
        self._slot = np.where(repeated, np.cumsum(repeated) - 1, -1)[kinds]
        self._slots, self._temporary_file = int(repeated.sum()), temporary_file
        self._vectors: NDArray[Any] | None = None

    def is_first(self, origins: Numbers) -> NDArray[np.bool_]:
        return np.asarray(self._first[origins] == origins)

    def remember(self, origins: Numbers, vectors: NDArray[Any]) -> None:
        slots = self._slot[origins]
        if (wanted := slots >= 0).any():
            if self._vectors is None:
                with self._temporary_file() as file:
                    shape = (self._slots, vectors.shape[1])
                    self._vectors = np.memmap(file, vectors.dtype, "w+", shape=shape)
            self._vectors[slots[wanted]] = vectors[wanted]

    def recall(self, origins: Numbers) -> NDArray[Any]:
        assert self._vectors is not None, "a repeat comes after its first"
        return np.asarray(self._vectors[self._slot[origins]])
