"""The arguments and options that several commands share."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from seqassets.cli.output import reporter, stray_output_diverted

if TYPE_CHECKING:
    from seqassets.project import Project

DEFAULT_FILE = Path("seqassets.yaml")

File = Annotated[Path, typer.Option("-f", metavar="FILE", help="The project file.")]
Json = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]
AssetName = Annotated[str, typer.Argument(metavar="ASSET", help="As in zinc/tokens.")]
Selection = Annotated[
    list[str] | None,
    typer.Argument(help="Pipelines or assets, with what they depend on. By default, all."),
]
VersionId = Annotated[str | None, typer.Option(help="An older version. By default, the current.")]


def position_option(help: str) -> Any:
    """The number of a row or line. Tables print it as 1,188, so it may be pasted that way."""
    return typer.Option(parser=_position, metavar="N", help=help)


def _position(given: str | int) -> int:
    if not re.fullmatch(r"\d+|\d{1,3}(,\d{3})+", text := str(given)):
        raise typer.BadParameter(f"Give one whole number that is not negative, not {text}.")
    return int(text.replace(",", ""))


def open_project(file: Path) -> "Project":
    from seqassets.project import open

    # A user's stage may import a large library.
    with stray_output_diverted(), reporter().working("Loading the project"):
        return open(file)
