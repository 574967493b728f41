"""A project as a Dagster Component, for projects made with `dg`."""

import dagster as dg

from seqassets.defs.definitions import definitions
from seqassets.project import PROJECT_FILE


class ProjectComponent(dg.Component, dg.Model, dg.Resolvable):
    """The assets, checks, jobs and schedules of a seqassets project file."""

    # It names the file and does not hold its content, because Dagster would put that through Jinja.
    path: str = PROJECT_FILE
    """Relative to the folder of the component's `defs.yaml`."""

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        return definitions(context.path / self.path)
