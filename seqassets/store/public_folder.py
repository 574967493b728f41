"""A version's public folder: a Hugging Face `DatasetDict`, or plain files. It holds only links."""

import json
import os
from pathlib import Path

import pyarrow as pa

from seqassets.errors import SeqassetsError
from seqassets.store.hashing import digest
from seqassets.store.layout import Store
from seqassets.store.records import Part, Version


def data_file_name(shard: int, part: Part) -> str:
    # `load_from_disk` opens files by path, again in each worker. With the content in the name, a
    # reader that follows a link that has moved fails loudly instead of mixing two versions.
    return f"{shard:05d}-{part.file_name}"


def write_public_folder(store: Store, version: Version, folder: Path, final: Path) -> None:
    """Fill `folder`, which will be moved to `final`."""
    folder.mkdir()
    links: dict[str, Path] = {}
    for number, shard in enumerate(version.shards):
        source = store.shard_folder(shard.manifest.fingerprint)
        for part in shard.manifest.parts:
            links[f"{part.split}/{data_file_name(number, part)}"] = source / part.file_name
        for name, file in shard.manifest.own_files.items():
            if name in links:
                raise SeqassetsError(
                    f'Two shards of {version.asset} wrote the file "{name}". '
                    "Give each task its own file name through its params."
                )
            links[name] = source / file.name
    for name, target in links.items():
        _link_file(target, folder / name, final / name)
    if (schema := version.row_schema) is not None:
        (folder / "dataset_dict.json").write_text(json.dumps({"splits": version.splits}))
        for split in version.splits:
            _describe_split(version, split, schema, folder / split)


def _link_file(target: Path, link: Path, final: Path) -> None:
    link.parent.mkdir(parents=True, exist_ok=True)
    try:
        link.hardlink_to(target)
    except FileNotFoundError as error:
        raise SeqassetsError(f"{target} is missing. Delete its folder and build again.") from error
    except OSError:
        # Some file systems have no hard links, and all limit their number.
        link.symlink_to(os.path.relpath(target, final.parent))


def _describe_split(version: Version, split: str, schema: pa.Schema, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    names = [
        data_file_name(number, part)
        for number, shard in enumerate(version.shards)
        for part in shard.manifest.parts
        if part.split == split
    ]
    if not names:
        # `datasets` takes a file with no rows, but not an empty list of files.
        names = [f"empty-{version.id}.arrow"]
        pa.ipc.new_stream(str(folder / names[0]), schema).close()
    state: dict[str, object] = {
        "_data_files": [{"filename": name} for name in names],
        "_fingerprint": digest([split, names])[:16],
        "_format_columns": None,
        "_format_kwargs": {},
        "_format_type": None,
        "_output_all_columns": False,
        "_split": None,
    }
    (folder / "state.json").write_text(json.dumps(state, indent=2))
    # With no features here, `datasets` takes them from the Arrow schema, in its own spelling.
    (folder / "dataset_info.json").write_text("{}")
