"""All that programs and project files can name."""

import inspect
from pathlib import Path

import typer

import seqassets
import seqassets.loaders
import seqassets.midi
import seqassets.stage_api
import seqassets.testing
from seqassets.cli import app
from seqassets.graph.json_schema import project_schema
from seqassets.graph.stage_classes import find_stage
from seqassets.sources.formats import FORMATS
from seqassets.stages import BUILT_IN


def surface():
    lines = [f"format {name}" for name in FORMATS]
    for module in (seqassets, seqassets.loaders, seqassets.midi, seqassets.testing):
        for name in module.__all__:
            lines += _python(f"{module.__name__}.{name}", getattr(module, name))
    for name in seqassets.stage_api.__all__:
        # The members of those that the top level has too are listed there.
        value = None if name in seqassets.__all__ else getattr(seqassets.stage_api, name)
        lines += _python(f"seqassets.stage_api.{name}", value)
    for name, command in typer.main.get_command(app).commands.items():
        lines += [f"command {name} {option}" for p in command.params for option in p.opts]
    schema = project_schema()
    uses = {find_stage(use, Path()).__name__: use for use in BUILT_IN}
    for owner, model in {"project": schema, **schema["$defs"]}.items():
        lines += [f"setting {uses.get(owner, owner)}.{key}" for key in model.get("properties", [])]
    return sorted(set(lines))


def _python(path, value):
    yield path
    if inspect.isfunction(value):
        for place, argument in enumerate(inspect.signature(value).parameters.values()):
            if argument.name not in ("self", "cls"):
                where = "" if argument.kind is argument.KEYWORD_ONLY else f"{place}: "
                default = "" if argument.default is argument.empty else f"={argument.default!r}"
                yield f"{path}({where}{argument.name}{default})"
    elif inspect.isclass(value):
        own = [base for base in value.__mro__ if base.__module__.startswith("seqassets.")]
        for name in {name for base in own for name in vars(base)}:
            is_made_by_users = name == "__init__" and value.__name__ not in _HANDED_OUT
            if is_made_by_users or not name.startswith(("_", "model_")):
                yield from _python(f"{path}.{name}", inspect.getattr_static(value, name))


_HANDED_OUT = {
    "Asset",
    "Input",
    "Loader",
    "OtherRows",
    "Output",
    "Piece",
    "Project",
    "ProjectResource",
    "Rows",
    "Task",
}
