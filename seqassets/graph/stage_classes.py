"""Finding the class that `use:` names."""

import importlib
import sys
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from seqassets.errors import suggest
from seqassets.graph.code_hashes import code_version, helper_modules, live_code_version
from seqassets.stage_api.hooks import overrides
from seqassets.stage_api.module_source import MODULES_OF, SOURCE_AS_RUN, source_on_disk
from seqassets.stage_api.per_row import RowFunction, stage_class
from seqassets.stage_api.stage import Stage
from seqassets.stages import BUILT_IN

# For each module of a project: the project's folder, the module's file, and what that held.
_project_modules: dict[str, tuple[Path, Path, bytes]] = {}


class FoundStage(NamedTuple):
    name: str
    kind: type[Stage]
    code: str
    definition: object | None
    """The class or function itself, if it cannot be imported by its name."""


def resolve_use(use: Any, project_folder: Path) -> FoundStage:
    """`use` is a name, or a class or `per_row` function. Raises ValueError."""
    name = use if isinstance(use, str) else f"{use.__module__}:{getattr(use, '__name__', use)}"
    module, _, attribute = name.partition(":")
    by_name = getattr(sys.modules.get(module), attribute, None)
    is_on_disk = module != "__main__" and getattr(sys.modules.get(module), "__file__", None)
    live = by_name if isinstance(use, str) else use
    if live is None or (is_on_disk and live is by_name):
        kind = find_stage(name, project_folder)
        return FoundStage(name, kind, code_version(kind), None)
    if not (found := stage_class(live)):
        raise ValueError(
            f"{attribute} is no stage. Derive it from seqassets.Stage, or mark it with "
            "@seqassets.per_row."
        )
    _require_work(found, live, name)
    return FoundStage(name, found, live_code_version(live), live)


def _require_work(kind: type[Stage], definition: object, use: str) -> None:
    # `functools.wraps` copies the mark that `per_row` leaves, which leads to the inner function.
    if issubclass(kind, RowFunction) and definition not in (kind, kind.signature.function):
        raise ValueError(
            f"{use} has a decorator that would not run. Put @seqassets.per_row above the others."
        )
    if not overrides(kind, "build") and not overrides(kind, "transform"):
        raise ValueError(f"{use} does nothing. Give it a transform or a build method.")


def find_stage(use: str, project_folder: Path) -> type[Stage]:
    """The class for a built-in name or for `package.module:Class`. Raises ValueError."""
    module_name, colon, class_name = use.partition(":")
    if not colon:
        if use not in BUILT_IN:
            raise ValueError(
                f'there is no stage "{use}". {suggest(use, BUILT_IN)} '
                "Name your own as module:Class."
            )
        module = importlib.import_module(f"seqassets.stages.{BUILT_IN[use]}.{use}")
        class_name = use.title().replace("_", "")
    else:
        module = _import_from_project(module_name, project_folder)
    if not (found := stage_class(getattr(module, class_name, None))):
        names = [name for name, value in vars(module).items() if stage_class(value)]
        hint = "Derive it from seqassets.Stage, or mark a function @seqassets.per_row."
        hint = suggest(class_name, names) if names and not hasattr(module, class_name) else hint
        raise ValueError(f'{module_name} has no stage class "{class_name}". {hint}')
    _require_work(found, getattr(module, class_name), use)
    for name in {name for base in found.__mro__ for name in MODULES_OF.get(base, [])}:
        if SOURCE_AS_RUN[name] != source_on_disk(name):
            raise ValueError(
                f"{name} was edited after this process imported it. Reload it, or start again."
            )
    # A helper that the stage imports only when it runs must not go stale either.
    for name, file in helper_modules(found).items():
        if file.is_relative_to(project_folder):
            _watch(name, project_folder, file)
    return found


def _import_from_project(name: str, folder: Path) -> ModuleType:
    # A notebook or a Dagster server outlives an edit, and must not run the old code.
    watched = _project_modules.values()
    if any(own != folder or _content(file) != content for own, file, content in watched):
        for known in _project_modules:
            sys.modules.pop(known, None)
        _project_modules.clear()
    if sys.path[:1] != [str(folder)]:
        sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]
    importlib.invalidate_caches()
    before = set(sys.modules)
    # Cached byte code is trusted by size and second, which a quick edit can leave as they were.
    wrote_byte_code, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        return importlib.import_module(name)
    except Exception as error:
        raise ValueError(
            f"importing {name} failed with {type(error).__name__}: {error}. "
            f"The module must lie in {folder} or be installed."
        ) from error
    finally:
        sys.dont_write_bytecode = wrote_byte_code
        for new in set(sys.modules) - before:
            file = Path(getattr(sys.modules[new], "__file__", None) or "")
            if file == folder / f"{new}.py" or file.is_relative_to(folder / new.partition(".")[0]):
                _watch(new, folder, file)


def _watch(module: str, folder: Path, file: Path) -> None:
    """Have the project's modules imported afresh once this file is edited."""
    _project_modules.setdefault(module, (folder, file, _content(file)))


def _content(file: Path) -> bytes:
    return file.read_bytes() if file.is_file() else b""
