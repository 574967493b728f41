"""How a source file is recognised without reading it."""

from seqassets.errors import SeqassetsError
from seqassets.sources.files.source_file import SourceFile
from seqassets.store.hashing import digest
from seqassets.store.records import SourceStamp
from seqassets.store.shards.in_place import stamp_of


def stamp(file: SourceFile, *, ask_again: bool = False) -> SourceStamp:
    """A server is not asked about a file that it has listed, unless `ask_again`."""
    own = _own_stamp(file, ask_again)
    # These change a file's rows as its bytes do, so they count in its stamp.
    facts: list[object] = [file.members_name_splits, file.delta and repr(file.delta)]
    facts += file.partition.items()
    if not file.companions and not any(facts):
        return own
    stamps = [own, *(_own_stamp(other, ask_again) for other in file.companions.values())]
    latest = max(each.changed[0] for each in stamps)
    mark = int(digest([*facts, *(each.model_dump() for each in stamps)])[:15], 16)
    return own.model_copy(update={"changed": (latest, mark)})


def _own_stamp(file: SourceFile, ask_again: bool) -> SourceStamp:
    if file.remote:
        remote = file.remote.path.stat() if ask_again else file.remote
        return SourceStamp(name=file.name, size=remote.size or 0, changed=(0, remote.tag))
    try:
        return stamp_of(file.path, file.name)
    except OSError as error:
        raise SeqassetsError(
            f"{file.name} cannot be read: {error.strerror}. Restore it."
        ) from error
