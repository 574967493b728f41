"""Naming the state of a stage's code, so that an edit rebuilds it."""

import ast
import builtins
import inspect
import pickle
import sys
import sysconfig
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, partial
from importlib.util import resolve_name
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import xxhash

from seqassets.stage_api.module_source import MODULES_OF, SOURCE_AS_RUN
from seqassets.stage_api.per_row import stage_class
from seqassets.stage_api.stage import Stage
from seqassets.store.hashing import digest

INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def code_version(stage: type[Stage]) -> str:
    """The stage's declared version, or else a hash of its module, its helpers and its bases."""
    own = vars(stage).get("version")
    if own is not None:
        return str(own)
    bases = [base for base in stage.__mro__[1:] if stage_class(base)]
    sources = [_relevant_source(stage, module) for module in MODULES_OF.get(stage, [])] or [""]
    helpers = [ast.unparse(_parsed(file)) for file in helper_modules(stage).values()]
    return digest([*sources, *helpers, *(code_version(base) for base in bases)])


def helper_modules(stage: type[Stage]) -> dict[str, Path]:
    """By name, the files beside a user's stage that its module imports, directly or not."""
    own = MODULES_OF.get(stage, [])
    file = getattr(sys.modules.get(own[0]), "__file__", None) if own else None
    if not file or file.startswith(INSTALLED):
        return {}
    depth = own[0].count(".") + (Path(file).stem == "__init__")
    root = Path(file).parents[depth]
    # The modules of its bases count through those bases, which may have declared versions.
    counted = {module for base in stage.__mro__ for module in MODULES_OF.get(base, [])}
    found: dict[str, Path] = {}
    waiting = [(own[0], Path(file))]
    while waiting:
        for name in imported_names(*waiting.pop()):
            path = root.joinpath(*name.split("."))
            is_new = name not in found and name not in counted
            for candidate in (path.with_suffix(".py"), path / "__init__.py"):
                if is_new and name.partition(".")[0] != "seqassets" and candidate.is_file():
                    found[name] = candidate
                    waiting.append((name, candidate))
    return dict(sorted(found.items()))


def imported_names(module: str, file: Path) -> Iterator[str]:
    """All that may be a module which the file imports, inside functions too."""
    package = module if file.stem == "__init__" else module.rpartition(".")[0]
    for node in ast.walk(_parsed(file)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):  # A relative import outside any package fails when it runs.
                base = resolve_name("." * node.level + (node.module or ""), package)
                yield from (base, *(f"{base}.{alias.name}" for alias in node.names))


def _parsed(file: Path) -> ast.Module:
    try:
        return ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError):
        # Importing it gives the user a better error.
        return ast.Module([], [])


def _relevant_source(stage: type[Stage], name: str) -> str:
    """The module without its comments, its layout, and the other stages that nothing names."""
    module, tree = sys.modules.get(name), ast.parse(SOURCE_AS_RUN[name])
    named = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)} | {stage.__name__}
    tree.body = [
        node
        for node in tree.body
        if not isinstance(node, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef)
        or node.name in named
        or not stage_class(getattr(module, node.name, None))
    ]
    return ast.unparse(tree)


def computed_defaults(stage: type[Stage]) -> set[str]:
    """The settings of a user's stage whose default its source does not spell out.

    Such a default may come from the environment, a file or another module.
    """
    found = set()
    for base in stage.__mro__:
        for module in MODULES_OF.get(base, [])[:1]:
            tree = ast.parse(SOURCE_AS_RUN[module])
            defaults = _default_expressions(tree, base.__name__)
            found |= {name for name, value in defaults if not _is_spelled_out(value, tree)}
    return found & stage.model_fields.keys()


def _default_expressions(tree: ast.Module, stage: str) -> Iterator[tuple[str, ast.expr]]:
    for node in ast.walk(tree):
        if isinstance(node, ast.ClassDef) and node.name == stage:
            fields = (line for line in node.body if isinstance(line, ast.AnnAssign))
            yield from ((ast.unparse(line.target), line.value) for line in fields if line.value)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name == stage:
            pairs = zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True)
            yield from ((parameter.arg, value) for parameter, value in pairs if value)


def _is_spelled_out(value: ast.expr, tree: ast.Module) -> bool:
    """Whether it uses only literals, built-in types, and constants of its module."""
    names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
    assigned = Counter(name.id for name in names if isinstance(name.ctx, ast.Store))
    known = {name for name, kind in vars(builtins).items() if isinstance(kind, type)} | {"Field"}

    def uses_only_known(expression: ast.expr) -> bool:
        return all(n.id in known for n in ast.walk(expression) if isinstance(n, ast.Name))

    for line in tree.body:
        if isinstance(line, ast.Assign) and uses_only_known(line.value):
            known |= {name for name in map(ast.unparse, line.targets) if assigned[name] == 1}
    return uses_only_known(value)


def live_code_version(definition: Any) -> str:
    """The same for a class or function with no module on disk, as in a notebook.

    It covers the compiled code, and the helpers and values of the notebook that the code names.
    """
    if (own := vars(definition).get("version")) is not None:
        return str(own)
    return digest(_State(definition.__module__).of(definition))


class _State:
    """Describes live objects as JSON values. Code from other modules counts by its name."""

    def __init__(self, module: str) -> None:
        self._module = module
        self._seen: list[object] = []

    def of(self, value: Any) -> Any:
        if value is None or isinstance(value, str | int | float | bytes | Path):
            return repr(value)
        if any(value is seen for seen in self._seen):
            return "again"
        self._seen.append(value)
        try:
            return self._describe(value)
        finally:
            self._seen.pop()

    def _describe(self, value: Any) -> Any:
        if type(value) is dict:
            return [[self.of(key), self.of(item)] for key, item in value.items()]
        if type(value) in (list, tuple):
            return list(map(self.of, value))
        if isinstance(value, set | frozenset):
            return sorted(map(self.of, value), key=repr)
        if isinstance(value, CodeType):
            return [
                value.co_code.hex(),
                value.co_names,
                value.co_varnames,
                self.of(value.co_consts),
            ]
        if isinstance(value, ModuleType):
            return value.__name__
        if isinstance(value, type) or inspect.isfunction(value):
            if value.__module__ != self._module:
                return self._imported(value)
            return self._class(value) if isinstance(value, type) else self._function(value)
        if isinstance(
            value, property | cached_property | partial | classmethod | staticmethod
        ) or hasattr(value, "cache_info"):
            names = ("fget", "func", "args", "keywords", "__wrapped__")
            return [self.of(getattr(value, name, None)) for name in names]
        if inspect.ismethod(value):
            return self.of([value.__func__, value.__self__])
        try:
            return self._pickled(value)
        except Exception:  # A lock or a connection has no state that could be compared.
            return self.of([type(value), getattr(value, "__dict__", None)])

    def _pickled(self, value: Any) -> str:
        """Any other object. Pickle would give only the names of the code that it holds."""
        describe, hasher = self.of, xxhash.xxh3_128()

        class Pickler(pickle.Pickler):
            def persistent_id(self, part: Any) -> str | None:
                is_described = isinstance(part, type | FunctionType | ModuleType | set | frozenset)
                return digest(describe(part)) if is_described else None

        Pickler(SimpleNamespace(write=hasher.update)).dump(value)
        return hasher.hexdigest()

    def _imported(self, value: Any) -> Any:
        name = f"{value.__module__}.{value.__qualname__}"
        if stage := stage_class(value):
            return [name, code_version(stage)]
        # What an imported decorator or factory gives may hold the notebook's code and values.
        is_made = inspect.isfunction(value) and "<locals>" in name
        return [name, self.of([_cells(value), value.__defaults__])] if is_made else name

    def _function(self, function: Any) -> Any:
        if "registry" in vars(function) and "dispatch" in vars(function):
            # The rest of a `singledispatch` function is a cache, which changes with each call.
            return self.of(dict(function.registry))
        named = {
            n: function.__globals__[n]
            for n in _names(function.__code__)
            if n in function.__globals__
        }
        attributes = {n: value for n, value in vars(function).items() if not n.startswith("__")}
        defaults = [function.__defaults__, function.__kwdefaults__]
        hints = [function.__annotations__, getattr(function, "__wrapped__", None)]
        return self.of([function.__code__, named, _cells(function), attributes, defaults, hints])

    def _class(self, kind: type) -> Any:
        # pydantic moves defaults out of the class, and adds much that only repeats them.
        fields = {
            **getattr(kind, "model_fields", {}),
            **getattr(kind, "__private_attributes__", {}),
        }
        members = {
            name: member
            for name, member in vars(kind).items()
            if inspect.isfunction(member) or not name.startswith(("__", "_abc_"))
        }
        defaults = {name: [field.default, field.default_factory] for name, field in fields.items()}
        return self.of([kind.__bases__, members, defaults, inspect.get_annotations(kind)])


def _cells(function: Any) -> list[Any]:
    values = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The variable was never set.
            values.append(cell.cell_contents)
    return values


def _names(code: CodeType) -> list[str]:
    inner = (
        name for const in code.co_consts if isinstance(const, CodeType) for name in _names(const)
    )
    return [*code.co_names, *inner]
