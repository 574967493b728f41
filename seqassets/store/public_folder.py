"""A version's public folder: a Hugging Face `DatasetDict`, or plain files. It holds only links."""

import base64
import json
import os
from pathlib import Path

from seqassets.errors import SeqassetsError
from seqassets.store.hashing import digest
from seqassets.store.integrity import DamagedFile, check_file, keeping_check
from seqassets.store.layout import REPAIR, Store
from seqassets.store.records import Part, StoredFile, Version

# The marker that ends an Arrow IPC stream.
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


def data_file_name(shard: int, part: Part) -> str:
    # `load_from_disk` opens files by path, again in each worker. With the content in the name, a
    # reader that follows a link that has moved fails loudly instead of mixing two versions.
    return f"{shard:05d}-{part.file_name}"


def write_public_folder(store: Store, version: Version, folder: Path, final: Path) -> None:
    """Add the links and descriptions that `folder` lacks. Links are made to work from `final`."""
    folder.mkdir(exist_ok=True)
    for name, (target, file) in linked_files(store, version).items():
        if not target.exists():
            raise DamagedFile(f"{target} is missing. {REPAIR}")
        with keeping_check(store, target, file.checksum):
            _link_file(target, folder / name, final / name)
    for name, content in descriptions(version).items():
        (folder / name).parent.mkdir(exist_ok=True)
        if not (folder / name).exists():
            (folder / name).write_bytes(content)


def check_public_files(store: Store, version: Version, folder: Path, within: Path) -> None:
    """Check the file `within`, or all files under it. `folder` is the version's public folder."""
    for name, (_, file) in linked_files(store, version).items():
        if (folder / name).is_relative_to(within):
            check_file(store, folder / name, file.checksum)
    for name, content in descriptions(version).items():
        path = folder / name
        if path.is_relative_to(within) and not (path.exists() and path.read_bytes() == content):
            raise DamagedFile(f"{path} is missing or damaged. {REPAIR}")


def linked_files(store: Store, version: Version) -> dict[str, tuple[Path, StoredFile]]:
    """The path and record of each shard's file, by its name in the public folder."""
    links: dict[str, tuple[Path, StoredFile]] = {}
    for number, shard in enumerate(version.shards):
        source = store.shard_folder(shard.manifest.fingerprint)
        files = {file.name: file for file in shard.manifest.files}
        for part in shard.manifest.parts:
            name = f"{part.split}/{data_file_name(number, part)}"
            links[name] = source / part.file_name, files[part.file_name]
        for name, file in shard.manifest.own_files.items():
            if name in links:
                raise SeqassetsError(
                    f'Two shards of {version.asset} wrote the file "{name}". '
                    "Give each task its own file name through its params."
                )
            links[name] = source / file.name, file
    return links


def descriptions(version: Version) -> dict[str, bytes]:
    """The content of the small files that make the folder a `DatasetDict`, by name."""
    if version.arrow_schema is None:
        return {}
    files = {"dataset_dict.json": json.dumps({"splits": version.splits}).encode()}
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
    return files


def _link_file(target: Path, link: Path, final: Path) -> None:
    link.parent.mkdir(parents=True, exist_ok=True)
    try:
        link.hardlink_to(target)
    except FileExistsError:
        pass
    except OSError:
        # Some file systems have no hard links, and all limit their number.
        link.symlink_to(os.path.relpath(target, final.parent))
