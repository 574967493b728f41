"""What the benchmarks share: test data, a build as a user runs it, and the table of results."""

import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np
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
    written: int = 0
    """The bytes of the shards in a build's store."""
    own_heap: int = 0
    """The peak of the command's own process, without its workers."""
    own_seconds: float = 0
    """The processor time of that process, up to the last look at it."""

    @property
    def stage_seconds(self) -> float:
        return sum(asset["seconds"] for asset in json.loads(self.output)["assets"].values())

    def asset(self, name: str) -> dict[str, Any]:
        """What `build --json` said of an asset."""
        return dict(json.loads(self.output)["assets"][name])


def real_data(name: str) -> Path:
    if not (folder := os.environ.get("SEQASSETS_TEST_DATA")):
        sys.exit("Set SEQASSETS_TEST_DATA to the folder of real test files.")
    return (Path(folder) / name).resolve(strict=True)


def define(folder: Path, source: dict[str, Any], **stages: dict[str, Any]) -> Path:
    """Write a project with one pipeline, `p`."""
    return define_all(folder, p={"source": source, "stages": stages})


def define_all(folder: Path, **pipelines: dict[str, Any]) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    file = folder / "seqassets.yaml"
    file.write_text(yaml.safe_dump({"pipelines": pipelines}, sort_keys=False))
    return file


def build(project: Path, *options: str) -> Measured:
    command = [sys.executable, "-m", "seqassets", "build", "--json", "-f", str(project), *options]
    return replace(run(command), written=disk_bytes(project.parent / "store/.seqassets/objects"))


def disk_bytes(folder: Path) -> int:
    """The size of all files in it. One with several links counts once."""
    found = (Path(top, name).lstat() for top, _, names in os.walk(folder) for name in names)
    return sum({status.st_ino: status.st_size for status in found}.values())


def writing_limit(whole: Measured) -> tuple[str, float]:
    """How near all of a build's stages come to writing and syncing as many bytes from memory."""
    block = memoryview(os.urandom(1 << 20))

    def write() -> None:
        for start in range(0, whole.written, len(block)):
            file.write(block[: whole.written - start])
        os.fsync(file.fileno())

    with tempfile.TemporaryFile(buffering=0) as file:
        return "a copy", timed(write)[0] / whole.stage_seconds


def copying_limit(batches: Iterable[Mapping[str, Any]], count: int) -> tuple[str, float]:
    """How near making batches of tensors comes to copying finished ones into a buffer."""
    iterator, making, copying, buffer = islice(batches, count), 0.0, 0.0, np.ones(1 << 22, np.int64)
    while (step := timed(next, iterator, None))[1] is not None:
        making += step[0]
        for values in (tensor.numpy().ravel() for tensor in step[1].values()):
            copying += timed(np.copyto, buffer[: len(values)], values)[0]
    return "a copy", copying / making


def heap() -> int:
    """Of this process."""
    return _anonymous(psutil.Process())


def _anonymous(process: psutil.Process) -> int:
    memory = process.memory_info()
    return memory.rss - memory.shared


def run(command: Sequence[str]) -> Measured:
    """Run a whole command, and watch its memory."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        started, peak = time.perf_counter(), 0
        process = psutil.Popen(command, stdout=output, stderr=errors)
        family, own_peak, own_seconds = [process], 0, 0.0
        for look in count():
            with suppress(psutil.Error):
                own_peak = max(own_peak, _anonymous(process))
                own_seconds = sum(process.cpu_times()[:2])
                # Finding the children reads all of /proc, on cores that the command could use.
                family = family if look % 10 else [process, *process.children(True)]
                peak = max(peak, sum(map(_anonymous, family)))
            with suppress(psutil.TimeoutExpired):
                process.wait(0.05)
                break
        seconds = time.perf_counter() - started
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            raise subprocess.SubprocessError(f"{' '.join(command)} failed:\n{errors.read()}")
        return Measured(seconds, peak, output.read(), own_heap=own_peak, own_seconds=own_seconds)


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
    memory: int | None = None,
    growth: str = "",
) -> None:
    """One row of the table that all.py prints. `tenth` is `whole` on a tenth of the input.

    Work that is no command gives its `memory` and `growth` itself.
    """
    memory = whole.heap if whole else memory
    if whole and tenth:
        growth = f"{whole.seconds / tenth.seconds:.1f} x time, {whole.heap / tenth.heap:.1f} x heap"
    row = [
        job,
        figure,
        ", ".join(f"{ratio:.{2 if ratio < 10 else 1}f} {name}" for name, ratio in peers.items()),
        f"{limit[1]:.0%} of {limit[0]}" if limit else "",
        f"{whole.seconds:.1f} s" if whole else "",
        "" if memory is None else size(memory),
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
