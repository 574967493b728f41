"""Sending the modules of a user's stage to workers on other machines."""

import importlib
import os
import pickletools
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from seqassets.engine.execution.named_files import received_folder
from seqassets.graph.code_hashes import INSTALLED, imported_names
from seqassets.stage_api.module_source import MODULES_OF
from seqassets.stage_api.stage import Stage
from seqassets.store.hashing import digest
from seqassets.store.layout import process_name

# A package's other files go with it up to this size each. A larger one needs a `File` setting.
_PACKAGE_DATA_BYTES = 1 << 20


@dataclass(frozen=True)
class OwnModules:
    """A stage's module, and the modules and whole packages beside it that it imports."""

    project_folder: Path
    files: dict[tuple[Path, Path], bytes]
    """By the folder that it is imported from, and its path below that."""
    sender: str = field(default_factory=process_name)
    _installed: ClassVar[tuple["OwnModules", list[Path]] | None] = None
    """What this process was last sent, and the folders from which it imports that."""

    @staticmethod
    def of(stage: type[Stage], pickled: bytes | None, project_folder: Path) -> "OwnModules | None":
        """`pickled` is the stage, if it is sent by value. That names the modules it uses."""
        names = [name for base in stage.__mro__ for name in MODULES_OF.get(base, [])]
        names = [name for name in names if name != "__main__" and not pickled]
        roots = list(dict.fromkeys([project_folder, *filter(None, map(_root_of, names))]))
        if pickled:
            names += [text for _, text, _ in pickletools.genops(pickled) if isinstance(text, str)]
        files, seen = {}, {"seqassets"}
        while names:
            if (top := names.pop().partition(".")[0]) in seen or not top.isidentifier():
                continue
            seen.add(top)
            for root in roots:
                for file in _files_of(root / top):
                    files[root, (path := file.relative_to(root))] = file.read_bytes()
                    if path.suffix == ".py":
                        module = ".".join(path.with_suffix("").parts).removesuffix(".__init__")
                        names += imported_names(module, file)
        return OwnModules(project_folder, files) if files else None

    def install(self) -> Path:
        """Have this process import these files, and no earlier ones. Gives the project's folder.

        A worker that sees the originals uses them, so that they find the files that lie near them.
        """
        if self.sender == process_name():
            return self.project_folder
        if all(_holds(root / path, content) for (root, path), content in self.files.items()):
            roots = list(dict.fromkeys([self.project_folder, *(root for root, _ in self.files)]))
        else:
            roots = [self._unpack()]
        earlier, its_roots = OwnModules._installed or (self, roots)
        if (earlier.files, its_roots) != (self.files, roots):
            earlier._forget(its_roots)
        OwnModules._installed = self, roots
        sys.path[:] = dict.fromkeys([*map(str, roots), *sys.path])
        importlib.invalidate_caches()
        return roots[0]

    def _unpack(self) -> Path:
        files = {path: content for (_, path), content in self.files.items()}
        hashes = sorted([str(path), digest(content.hex())] for path, content in files.items())
        with received_folder(hashes) as folder:
            for path, content in files.items():
                if not _holds(folder / path, content):
                    (folder / path).parent.mkdir(parents=True, exist_ok=True)
                    (folder / path).write_bytes(content)
        return folder

    def _forget(self, roots: list[Path]) -> None:
        places = {root / path.parts[0] for root in roots for _, path in self.files}
        tops = {place.stem for place in places}
        own = [name for name in list(sys.modules) if name.partition(".")[0] in tops]
        # A folder with no `__init__.py` may only have the name of an installed package.
        for name in [name for name in own if _lies_in(name, places)]:
            del sys.modules[name]
        sys.path[:] = [entry for entry in sys.path if Path(entry) not in roots]


def _lies_in(name: str, places: set[Path]) -> bool:
    module = sys.modules[name]
    paths = [getattr(module, "__file__", None), *getattr(module, "__path__", ())]
    return any(Path(path).is_relative_to(place) for path in paths if path for place in places)


def _root_of(module: str) -> Path | None:
    """The folder from which a module was imported, unless it is installed."""
    file = getattr(sys.modules.get(module), "__file__", None)
    if not file or file.startswith(INSTALLED):
        return None
    return Path(file).parents[module.count(".") + (Path(file).stem == "__init__")]


def _files_of(place: Path) -> Iterator[Path]:
    """The files of the module or package at `place`, less hidden ones."""
    if place.with_suffix(".py").is_file():
        yield place.with_suffix(".py")
    has_data = (place / "__init__.py").is_file()
    for folder, subfolders, names in os.walk(place):
        subfolders[:] = [n for n in subfolders if not n.startswith(".") and n != "__pycache__"]
        for file in (Path(folder, name) for name in names if not name.startswith(".")):
            is_data = has_data and file.is_file() and file.stat().st_size <= _PACKAGE_DATA_BYTES
            if is_data or (file.suffix in (".py", ".so") and file.is_file()):
                yield file


def _holds(path: Path, content: bytes) -> bool:
    with suppress(OSError):
        return path.read_bytes() == content
    return False
