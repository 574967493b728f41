"""Finding the class that `use:` names, and naming the state of its code."""

import ast
import importlib
import sys
from pathlib import Path
from types import ModuleType

from seqassets.errors import suggest
from seqassets.stage_api.hooks import overrides
from seqassets.stage_api.module_source import SOURCE_AS_RUN, source_on_disk
from seqassets.stage_api.stage import Stage
from seqassets.stages import BUILT_IN
from seqassets.store.hashing import digest

# For each module imported from a project folder: that folder, and the source that was run.
_project_modules: dict[str, tuple[Path, str]] = {}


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
    found = getattr(module, class_name, None)
    if not _is_stage(found):
        names = [name for name, value in vars(module).items() if _is_stage(value)]
        hint = suggest(class_name, names) if names else "Derive it from seqassets.Stage."
        raise ValueError(f'{module_name} has no stage class "{class_name}". {hint}')
    assert isinstance(found, type) and issubclass(found, Stage)
    if not overrides(found, "build") and not overrides(found, "transform"):
        raise ValueError(f"{use} does nothing. Give it a transform or a build method.")
    for name in {base.__module__ for base in found.__mro__} & SOURCE_AS_RUN.keys():
        if SOURCE_AS_RUN[name] != source_on_disk(name):
            raise ValueError(
                f"{name} was edited after this process imported it. Reload it, or start again."
            )
    return found


def _is_stage(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, Stage) and value is not Stage


def _import_from_project(name: str, folder: Path) -> ModuleType:
    # A notebook or a Dagster server outlives an edit, and must not run the old code.
    if any(loaded != (folder, source_on_disk(known)) for known, loaded in _project_modules.items()):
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
                _project_modules[new] = (folder, source_on_disk(new))


def code_version(stage: type[Stage]) -> str:
    """The stage's declared version, or else a hash of the source of its module and its bases'."""
    own = vars(stage).get("version")
    if own is not None:
        return str(own)
    bases = [base for base in stage.__mro__[1:] if _is_stage(base)]
    return digest([_relevant_source(stage), *(code_version(base) for base in bases)])


def _relevant_source(stage: type[Stage]) -> str:
    """The module without its comments, its layout, and the other stages that nothing names."""
    module = sys.modules[stage.__module__]
    if stage.__module__.startswith("seqassets."):
        return ""
    tree = ast.parse(SOURCE_AS_RUN[module.__name__])
    named = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)} | {stage.__name__}
    tree.body = [
        node
        for node in tree.body
        if not isinstance(node, ast.ClassDef)
        or node.name in named
        or not _is_stage(getattr(module, node.name, None))
    ]
    return ast.unparse(tree)
