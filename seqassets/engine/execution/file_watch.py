"""Making sure that a stage reads the files that its recipe was planned with."""

from seqassets.errors import SeqassetsError
from seqassets.stage_api.context import Context
from seqassets.stage_api.resources import HashedFile, LocalResource, file_state
from seqassets.store.hashing import checksum


class FileWatch:
    """Follows the local files that a stage's settings name, from before the stage reads them.

    A shard is stored under those files' hashes. One made from other content would be reused as
    soon as the edit was undone.
    """

    def __init__(self, context: Context) -> None:
        local = (each for each in context.resources.values() if isinstance(each, LocalResource))
        self._states = {file: file_state(file.path) for each in local for file in each.hashed}
        for file, state in self._states.items():
            # A cluster's worker may have its own copy of the file, or lack one that only `plan`
            # reads.
            if state not in (file.state, None) and checksum(file.path) != file.checksum:
                raise _changed(file)

    def check(self) -> None:
        for file, state in self._states.items():
            if file_state(file.path) != state:
                raise _changed(file)


def _changed(file: HashedFile) -> SeqassetsError:
    return SeqassetsError(
        f"{file.path} is not as it was when the build began. Build again once it is complete; on "
        "a cluster, give every worker the same file."
    )
