"""For a stage that copies results of its own that other settings or older code made."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from seqassets.stage_api.resources import LocalResource, Select
from seqassets.store.hashing import digest
from seqassets.store.layout import Store
from seqassets.store.records import Manifest, Recipe, Shard, Version
from seqassets.store.shards.keyed_rows import KeyedRows
from seqassets.store.shards.rows import fingerprint_of

if TYPE_CHECKING:
    from seqassets.stage_api.stage import Stage
    from seqassets.stage_api.task import Task


class Published:
    """The asset's current version, whatever made it. The stage judges whether its rows still hold.

    `recipe` has the `use`, `code`, `settings` and `resources` that it was made with.
    """

    def __init__(self, store: Store, version: Version) -> None:
        self._store, self._version, self.recipe = store, version, version.recipe

    @staticmethod
    def of_task(
        stage: "Stage", task: "Task", params: Mapping[str, Any], **recipe: Any
    ) -> "Published | None":
        """The shard that another recipe made of this task's rows, though no version may have it.

        `params` are those that the task had then.
        """
        store, earlier = stage._context.store, Recipe(**recipe)
        if not (manifest := store.manifest(fingerprint_of(earlier.identity, task.inputs, params))):
            return None
        facts: dict[str, Any] = {"recipe": earlier, "shards": [Shard(manifest=manifest)]}
        return Published(store, Version.model_construct(asset="", id=manifest.fingerprint, **facts))

    def keyed_rows(self, is_sound: Callable[[Manifest], bool]) -> KeyedRows:
        """Like `task.previous`, of the shards whose manifests `is_sound` accepts."""
        shards = [shard for shard in self._version.shards if is_sound(shard.manifest)]
        return KeyedRows.of_version(
            self._store, self._version.model_copy(update={"shards": shards})
        )


def resource_identity(stage: "Stage", setting: str, select: Select) -> str:
    """What a recipe's `resources` would hold for a setting, if `select` had picked its files.

    `select` is offered only the files that the stage's own `select_files` picked.
    """
    resource = stage._context.resources[setting]
    if not (isinstance(resource, LocalResource) and resource.identity.startswith("folder:")):
        return resource.identity
    checksums = {f.path.relative_to(resource.path).as_posix(): f.checksum for f in resource.hashed}
    return f"folder:{digest([[name, checksums[name]] for name in sorted(select(list(checksums)))])}"
