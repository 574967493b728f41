"""What the benchmarks share: test data, a build as a user runs it, and the table of results."""

import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import psutil
import yaml

from seqassets.cli.output import print_table
from seqassets.wording import size

RESULTS = "SEQASSETS_BENCHMARK_RESULTS"
HEADLINE = ("Job", "seqassets", "x peer", "Of the limit", "Whole command", "Heap", "At 10 x input")


@dataclass(frozen=True)
class Measured:
    seconds: float
    heap: int
    """Peak anonymous memory in bytes, summed over processes. Mapped files do not count."""
    output: str

    def asset(self, name: str) -> dict[str, Any]:
        """What `build --json` said of an asset."""
        return dict(json.loads(self.output)["assets"][name])


def real_data(name: str) -> Path:
    if not (folder := os.environ.get("SEQASSETS_TEST_DATA")):
        sys.exit("Set SEQASSETS_TEST_DATA to the folder of real test files.")
    return (Path(folder) / name).resolve(strict=True)


def define(folder: Path, source: dict[str, Any], **stages: dict[str, Any]) -> Path:
    """Write a project with one pipeline, `p`."""
    folder.mkdir(parents=True, exist_ok=True)
    file, pipeline = folder / "seqassets.yaml", {"source": source, "stages": stages}
    file.write_text(yaml.safe_dump({"pipelines": {"p": pipeline}}, sort_keys=False))
    return file


def build(project: Path, *options: str) -> Measured:
    return run([sys.executable, "-m", "seqassets", "build", "--json", "-f", str(project), *options])


def run(command: Sequence[str]) -> Measured:
    """Run a whole command, and watch its memory."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        started, heap = time.perf_counter(), 0
        process = psutil.Popen(command, stdout=output, stderr=errors)
        family = [process]
        for look in count():
            with suppress(psutil.Error):
                # Finding the children reads all of /proc, on cores that the command could use.
                family = family if look % 10 else [process, *process.children(True)]
                found = [member.memory_info() for member in family]
                heap = max(heap, sum(memory.rss - memory.shared for memory in found))
            with suppress(psutil.TimeoutExpired):
                process.wait(0.05)
                break
        seconds = time.perf_counter() - started
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            raise subprocess.SubprocessError(f"{' '.join(command)} failed:\n{errors.read()}")
        return Measured(seconds, heap, output.read())


def timed(work: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[float, Any]:
    started = time.perf_counter()
    result = work(*arguments, **options)
    return time.perf_counter() - started, result


def report(title: str, header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    print(f"\n{title} ({_processor()}, {os.cpu_count()} cores)")
    print_table(header, rows)
    sys.stdout.flush()


def headline(
    job: str,
    figure: str,
    *,
    peers: Mapping[str, float] = {},
    limit: tuple[str, float] | None = None,
    whole: Measured | None = None,
    tenth: Measured | None = None,
) -> None:
    """One row of the table that all.py prints. `tenth` is `whole` on a tenth of the input."""
    growth = ""
    if whole and tenth:
        growth = f"{whole.seconds / tenth.seconds:.1f} x time, {whole.heap / tenth.heap:.1f} x heap"
    row = [
        job,
        figure,
        ", ".join(f"{ratio:.{2 if ratio < 10 else 1}f} {name}" for name, ratio in peers.items()),
        f"{limit[1]:.0%} of {limit[0]}" if limit else "",
        f"{whole.seconds:.1f} s" if whole else "",
        size(whole.heap) if whole else "",
        growth,
    ]
    if path := os.environ.get(RESULTS):
        with Path(path).open("a") as file:
            print(json.dumps(row), file=file)
    else:
        print("; ".join(filter(None, row)))


def _processor() -> str:
    with suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        return next(line for line in lines if line.startswith("model name")).split(": ")[1]
    return platform.processor()
