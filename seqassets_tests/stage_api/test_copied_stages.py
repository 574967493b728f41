"""A built-in stage has no power that a user's lacks, so a copy of it gives the same rows."""

import inspect
import shutil
import tarfile
from pathlib import Path

import yaml

from seqassets.graph.stage_classes import find_stage
from seqassets_tests.lab import Lab
from seqassets_tests.released import stores


def test_every_stage_of_the_released_project_runs_as_a_copy_outside_the_package(tmp_path):
    with tarfile.open(Path(stores.__file__).with_name("store-0.1.0.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="tar")
    lab, copied = Lab(tmp_path), set()
    shutil.rmtree(lab.store)
    lab.build()
    expected = contents(lab)
    shutil.rmtree(lab.store)
    project = yaml.safe_load(lab.file.read_text())
    for pipeline in project["pipelines"].values():
        for stage in pipeline["stages"].values():
            kind = find_stage(use := stage["use"], lab.folder)
            lab.write(f"my_{use}.py", Path(inspect.getfile(kind)).read_text())
            stage["use"] = f"my_{use}:{kind.__name__}"
            copied.add(use)
    lab.file.write_text(yaml.safe_dump(project, sort_keys=False))
    lab.build()
    assert len(copied) == 17
    assert {type(n.stage).__module__[:3] for n in lab.graph.stages(lab.graph.nodes)} == {"my_"}
    assert contents(lab) == expected


def contents(lab):
    found = stores.facts(lab.project)
    return {name: (f["rows"], f["content"], f.get("sources")) for name, f in found.items()}
