"""The commands `init` and `demo`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from seqassets import starters
from seqassets.cli.building import print_build, run_build
from seqassets.cli.inspecting import REPORT_FILE, print_asset
from seqassets.cli.options import DEFAULT_FILE, File, Json, open_project
from seqassets.cli.output import print_line, reporter, stray_output_diverted

Folder = Annotated[Path, typer.Argument(metavar="[DIR]", help="Where the project goes.")]


def init(
    kind: Annotated[str, typer.Argument(help=f"One of: {', '.join(starters.KINDS)}.")],
    folder: Folder = Path(),
    file: File = DEFAULT_FILE,
) -> None:
    """Write a commented starter project, with a small sample that builds as it stands."""
    _refuse_a_store(folder / file)
    starters.write_starters(folder / file, [kind])
    print_line(f"Wrote {folder / file}, and a sample under {(folder / file).parent / 'data'}.")
    print_line(starters.note(kind))
    print_line(f"Next: seqassets build{_file_option(folder / file)}")


def demo(folder: Folder = Path("demo"), file: File = DEFAULT_FILE, json: Json = False) -> None:
    """Make a project of all the starters, build it, and write its report."""
    from seqassets.catalog.describe import describe

    _refuse_a_store(folder / file)
    path = starters.write_demo(folder / file)
    project = open_project(path)
    report = run_build(project)
    with stray_output_diverted(), reporter().working("Making the report"):
        page = project.report().write(path.parent / REPORT_FILE)
    if json:
        print_build(report, json=True)
        return
    for name, pipeline in project._require_graph().pipelines.items():
        with_rows = [a for a in pipeline.assets if report["assets"][a]["rows"]] or pipeline.assets
        print_line()
        print_asset(describe(project.asset(with_rows[-1])._snapshot, None, 1))
        if name in starters.KINDS:
            print_line(starters.note(name))
    print_line()
    print_build(report)
    print_line(f"Next: seqassets ui{_file_option(path)}")
    print_line(f"To look at the data, open this in a browser: {page}")


def _refuse_a_store(project_file: Path) -> None:
    from seqassets.graph.protected_files import refuse_writing_into_a_store

    for path in (project_file, project_file.parent / "data"):
        refuse_writing_into_a_store(path)


def _file_option(path: Path) -> str:
    return "" if path == DEFAULT_FILE else f" -f {shlex.quote(str(path))}"
