"""A version's public folder: a Hugging Face `DatasetDict`, or plain files. It holds only links.

A shared part has no file of just its rows, and its objects hold rows that were set aside. So the
folder of such a version holds a note, until it is made plain from flat copies of its shards.
"""

import base64
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from seqassets.errors import SeqassetsError
from seqassets.store.durable import write_file
from seqassets.store.file_names import public_names
from seqassets.store.hashing import digest
from seqassets.store.integrity import DamagedFile, check_file, keeping_check
from seqassets.store.layout import REPAIR, Store
from seqassets.store.records import Manifest, Part, StoredFile, Version
from seqassets.store.shards.writer import flat_copy, known_flat_copy

NOTE = "HOW-TO-READ.txt"
DATASET_DICT = "dataset_dict.json"

_NOTE_TEXT = """\
{asset} shares its columns with earlier stages, so its rows are not in this folder.

To read them:

    seqassets.open("seqassets.yaml").asset("{asset}").dataset("{split}")

For a folder that datasets.load_from_disk opens, give the stage folder: true and build again.
Or ask that asset for its .path, which writes the rows here.
"""
# The marker that ends an Arrow IPC stream.
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


def data_file_name(shard: int, part: Part) -> str:
    # `load_from_disk` opens files by path, again in each worker. With the content in the name, a
    # reader that follows a link that has moved fails loudly instead of mixing two versions.
    return f"{shard:05d}-{part.content}.arrow"


def is_plain(version: Version, folder: Path) -> bool:
    """Whether the version's public folder has its rows."""
    return not version.is_shared or (folder / DATASET_DICT).exists()


def write_public_folder(
    store: Store, version: Version, folder: Path, final: Path, *, plain: bool
) -> None:
    """Add the links and descriptions that `folder` lacks. Links are made to work from `final`."""
    folder.mkdir(exist_ok=True)
    plain = plain or not version.is_shared
    flat = [flat_copy(store, shard) for shard in version.shards] if plain else []
    for name, file in _linked_files(version, flat).items():
        if not (target := store.private / file.key).exists():
            raise DamagedFile(f"{target} is missing. {REPAIR}")
        with keeping_check(store, target, file.checksum):
            _link_file(target, folder / name, final / name)
    for name, content in descriptions(version, plain=plain).items():
        (folder / name).parent.mkdir(exist_ok=True)
        if folder == final:
            write_file(folder / name, content)
        else:
            (folder / name).write_bytes(content)
    if plain and version.is_shared:
        (folder / NOTE).unlink(missing_ok=True)


def check_public_files(store: Store, version: Version, folder: Path, within: Path) -> None:
    """Check the file `within`, or all files under it. `folder` is the version's public folder."""
    for name, file in linked_files(store, version, folder).items():
        if (folder / name).is_relative_to(within):
            check_file(store, folder / name, file.checksum)
    for name, content in descriptions(version, plain=is_plain(version, folder)).items():
        path = folder / name
        if path.is_relative_to(within) and not (path.exists() and path.read_bytes() == content):
            raise DamagedFile(f"{path} is missing or damaged. {REPAIR}")


def linked_files(store: Store, version: Version, folder: Path) -> dict[str, StoredFile]:
    """The record of each file that the version's public folder links to, by its name there."""
    shards = version.shards if is_plain(version, folder) else []
    return _linked_files(version, [known_flat_copy(store, shard) for shard in shards])


def _linked_files(version: Version, flat: Sequence[Manifest | None]) -> dict[str, StoredFile]:
    links = {
        f"{part.split}/{data_file_name(number, part)}": part.pieces[0].object
        for number, manifest in enumerate(flat)
        for part in (manifest.parts if manifest else ())
    }
    for name, _, file in public_names(version):
        if name in links:
            raise SeqassetsError(
                f'Two shards of {version.asset} wrote the file "{name}". '
                "Give each task its own file name through its params."
            )
        links[name] = file
    return links


def descriptions(version: Version, *, plain: bool) -> dict[str, bytes]:
    """The content of the small files that make the folder a `DatasetDict`, by name."""
    if version.arrow_schema is None:
        return {}
    if not plain:
        return {NOTE: _NOTE_TEXT.format(asset=version.asset, split=version.splits[0]).encode()}
    files = {}
    for split in version.splits:
        names = [
            data_file_name(number, part)
            for number, shard in enumerate(version.shards)
            for part in shard.manifest.parts
            if part.split == split
        ]
        if not names:
            # `datasets` takes a file with no rows, but not an empty list of files.
            names = [f"empty-{version.id}.arrow"]
            files[f"{split}/{names[0]}"] = base64.b64decode(version.arrow_schema) + _END_OF_STREAM
        state: dict[str, object] = {
            "_data_files": [{"filename": name} for name in names],
            "_fingerprint": digest([split, names])[:16],
            "_format_columns": None,
            "_format_kwargs": {},
            "_format_type": None,
            "_output_all_columns": False,
            "_split": None,
        }
        files[f"{split}/state.json"] = json.dumps(state, indent=2).encode()
        # With no features here, `datasets` takes them from the Arrow schema, in its own spelling.
        files[f"{split}/dataset_info.json"] = b"{}"
    # This one comes last, since it says that the folder is whole.
    return files | {DATASET_DICT: json.dumps({"splits": version.splits}).encode()}


def _link_file(target: Path, link: Path, final: Path) -> None:
    link.parent.mkdir(parents=True, exist_ok=True)
    # A repair may have put other bytes with the same rows in the target's place.
    with suppress(FileNotFoundError):
        if not link.samefile(target):
            link.unlink()
    try:
        link.hardlink_to(target)
    except FileExistsError:
        pass
    except OSError:
        # Some file systems have no hard links, and all limit their number.
        link.symlink_to(os.path.relpath(target, final.parent))
