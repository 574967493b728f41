"""A throwaway project for a test."""

import json
import subprocess
import sys
import time
from pathlib import Path

import psutil
import yaml

import seqassets
from seqassets.engine.build import Builder
from seqassets.engine.progress import Reporter
from seqassets.engine.reports.plan import explain
from seqassets.graph.operation import Compute
from seqassets.graph.project_file import ProjectFile


class Lab:
    """A folder with one pipeline, `p`."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.file = self.folder / "seqassets.yaml"
        self.store = self.folder / "store"
        self.said = []

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def define(self, source, **stages):
        """`source` is its settings, or only its path."""
        source = source if isinstance(source, dict) else {"path": str(source)}
        pipeline = {"source": source, "stages": stages}
        self.file.write_text(yaml.safe_dump({"pipelines": {"p": pipeline}}, sort_keys=False))
        return self

    def build(self, workers=None, **options):
        """Build with the engine alone, which saves a second of Dagster. Gives the shards built."""
        project = ProjectFile.load(self.file)
        compute = Compute(workers=workers) if workers else None
        builder = Builder(project, Reporter(self.said.append), compute=compute, **options)
        for pipeline in project.pipelines.values():
            builder.ingest(pipeline)
            for asset in pipeline.assets:
                builder.build(asset)
        return {asset.split("/")[1]: sorted(work.built) for asset, work in builder.work.items()}

    def reasons(self):
        """By stage and shard, why `plan` finds it due."""
        report = explain(ProjectFile.load(self.file), [], Reporter(self.said.append))
        return {
            asset.split("/")[1]: {due["shard"]: due["reason"] for due in found["due"]}
            for asset, found in report.items()
            if found["due"]
        }

    @property
    def project(self):
        return seqassets.open(self.file)

    def asset(self, stage, **options):
        return self.project.asset(f"p/{stage}", **options)

    def version(self, stage):
        """The store's record of the stage's current version."""
        return self.project._version(f"p/{stage}")

    def column(self, stage, name, split="train"):
        return self.asset(stage).arrow(split)[name].to_pylist()

    def start(self, *arguments, **options):
        command = [sys.executable, "-m", "seqassets", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, cwd=self.folder, **{**pipes, **options})

    def run(self, *arguments, status=0):
        """Run the real command."""
        process = self.start(*arguments)
        out, err = process.communicate()
        assert process.returncode == status, err
        assert "Traceback" not in err
        return subprocess.CompletedProcess(process.args, status, out, err)

    def json(self, *arguments):
        return json.loads(self.run(*arguments, "--json").stdout)


def wait_until(condition, seconds=180):
    """The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return result


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def numbered(count, start=0):
    """A CSV file whose row n is `n,word<n>`."""
    return "id,text\n" + "".join(f"{n},word{n}\n" for n in range(start, start + count))
