"""Getting a stage's class to the workers: by its name, or by value where it has no module."""

import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from seqassets.engine.execution.own_modules import OwnModules
from seqassets.errors import SeqassetsError
from seqassets.graph.code_hashes import code_version
from seqassets.graph.nodes import StageNode
from seqassets.graph.stage_classes import find_stage
from seqassets.stage_api.per_row import stage_class
from seqassets.stage_api.stage import Stage
from seqassets.store.layout import process_name

# Unpickling a class in the process that defined it would replace that class's methods with copies.
_DEFINED_HERE: WeakValueDictionary[str, Any] = WeakValueDictionary()


@dataclass(frozen=True)
class ShippedStage:
    """A stage's code, as a `Job` carries it."""

    use: str
    code: str
    project_folder: Path
    pickled: bytes | str | None
    """None for a stage that is imported. Text says why it could not be pickled."""
    modules: OwnModules | None
    """For a cluster, whose workers may not see the project's folder."""

    @staticmethod
    def of(node: StageNode, project_folder: Path, *, is_on_cluster: bool) -> "ShippedStage":
        pickled: bytes | str | None = None
        if node.definition is not None:
            import cloudpickle

            _DEFINED_HERE[f"{node.use}@{node.code}"] = node.definition
            try:
                pickled = cloudpickle.dumps(node.definition)
            except Exception as error:  # The stage can still run in this process.
                pickled = f"{type(error).__name__}: {error}"
        modules = None
        if is_on_cluster:
            by_value = pickled if isinstance(pickled, bytes) else None
            modules = OwnModules.of(type(node.stage), by_value, project_folder)
        return ShippedStage(node.use, node.code, project_folder, pickled, modules)

    @property
    def can_be_shipped(self) -> bool:
        return not isinstance(self.pickled, str)

    def load(self) -> type[Stage]:
        folder = self.modules.install() if self.modules else self.project_folder
        if self.pickled is None:
            try:
                kind = find_stage(self.use, folder)
            except ValueError as error:
                raise SeqassetsError(f"On {process_name()}, {error}") from error
            if code_version(kind) != self.code:
                raise SeqassetsError(
                    f"The stage's code on {process_name()} is not what the build was planned with. "
                    "Build again; on a cluster, give the workers the same release and restart them."
                )
            return kind
        if (definition := _DEFINED_HERE.get(f"{self.use}@{self.code}")) is None:
            if isinstance(self.pickled, str):
                raise SeqassetsError(
                    f"{self.use} uses a value that cannot be sent to a worker ({self.pickled}). "
                    "Make that value inside the stage, or build with workers=1."
                )
            definition = pickle.loads(self.pickled)
        found = stage_class(definition)
        assert found
        return found
