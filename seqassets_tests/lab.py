"""A throwaway project for a test."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import yaml

import seqassets
from seqassets.engine.build import Build
from seqassets.engine.progress import Reporter
from seqassets.engine.reports.plan import plan_report
from seqassets.graph.asset_graph import AssetGraph
from seqassets.graph.operation import Compute
from seqassets.store.hashing import digest


class WithoutProgress(Reporter):
    """Lines of progress come by the clock, so a busy machine would add to what a test hears."""

    def _follow(self, finished):
        pass


class Lab:
    """A folder with one pipeline, `p`."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.file = self.folder / "seqassets.yaml"
        self.store = self.folder / "store"
        # The fixture `in_bucket` sets this. An attribute would be lost when this module is
        # imported again, and the tests of buckets would then quietly use folders.
        bucket = os.environ.get("SEQASSETS_TEST_BUCKET")
        self.url = bucket and f"{bucket}/{digest(str(self.folder))}"
        self.said = []

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def define(self, source, **stages):
        """`source` is its settings, or only its path."""
        source = source if isinstance(source, dict) else {"path": str(source)}
        return self.define_all(p={"source": source, "stages": stages})

    def define_all(self, **pipelines):
        store = {"store": self.url} if self.url else {}
        self.file.write_text(yaml.safe_dump({**store, "pipelines": pipelines}, sort_keys=False))
        return self

    def write_rows(self, name, rows):
        """A JSON Lines file."""
        return self.write(name, "".join(f"{json.dumps(row)}\n" for row in rows))

    def build_all(self, *selection, workers=None):
        """`build` for several pipelines. Gives the shards built of each asset that had any."""
        with self.open_build(compute=Compute(workers=workers) if workers else None) as build:
            return {name: sorted(r.built) for name, r in build.run(*selection).items() if r.built}

    def rows(self, asset, split="train"):
        return self.project.asset(asset).arrow(split).to_pylist()

    def build(self, workers=None, **options):
        """Build with the engine alone, which saves a second of Dagster. Gives the shards built."""
        with self.open_build(
            compute=Compute(workers=workers) if workers else None, **options
        ) as build:
            return {name.split("/")[1]: sorted(r.built) for name, r in build.run().items()}

    def open_build(self, **options):
        return Build(self.graph, WithoutProgress(self.said.append), **options)

    @property
    def graph(self):
        return AssetGraph.load(self.file)

    def reasons(self):
        """By stage and shard, why `plan` finds it due."""
        report = plan_report(self.graph, [], WithoutProgress(self.said.append))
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
