"""A short seeded run of each fuzz target, under the address and undefined-behaviour sanitizers."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from seqassets_tests.midi.handmade import jagged_header, jagged_record, meter, midi_file, quarters
from seqassets_tests.midi.test_reading import FLAWED, WHOLE

pytestmark = pytest.mark.slow

NATIVE = Path(__file__).parents[2] / "native"
RUNS = {
    "midi": 2000,
    "tokens": 300,
    "bits": 500,
    "jagged": 2000,
    "corpus": 2000,
    "rows": 500,
    "text": 200,
    "fasttext": 2000,
    "avx2": 60,
    "avx512": 60,
}
NEEDS = {
    "avx2": {"avx2", "fma"},
    "avx512": {"avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512_bf16"},
}


def run(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)


def output_of(done):
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout


@pytest.fixture(scope="module")
def native(tmp_path_factory):
    """A copy of the source, in which faults may be planted, with the one build that all share."""
    copy = shutil.copytree(NATIVE, tmp_path_factory.mktemp("fuzz") / "native")
    options = "-DSEQASSETS_FUZZ=ON", "-DSEQASSETS_WERROR=ON", "-DCMAKE_CXX_COMPILER=g++"
    output_of(run("cmake", "-S", copy, "-B", copy / "build", *options))
    return copy


def fuzz(native, target, *seed_files):
    """Bring one target up to date with the copy, and run it."""
    cpuinfo = Path("/proc/cpuinfo")
    flags = cpuinfo.read_text().split() if cpuinfo.exists() else []
    if missing := NEEDS.get(target, set()).difference(flags):
        pytest.skip(f"the processor does not report {', '.join(sorted(missing))}")
    build, name = native / "build", f"fuzz_{target}"
    jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL", "2")
    output_of(run("cmake", "--build", build, "--target", name, "--parallel", jobs))
    return run(build / name, str(RUNS[target]), *seed_files)


@contextmanager
def planted(path, sound, faulty):
    source = path.read_text()
    assert source.count(sound) == 1, f"{path.name} has changed, so plant the fault elsewhere"
    path.write_text(source.replace(sound, faulty))
    try:
        yield
    finally:
        path.write_text(source)


@pytest.mark.parametrize("target", ["midi", "jagged", "corpus"])
def test_mutated_input_does_no_harm(native, target, songs, tmp_path):
    band = midi_file(meter(3, 4) + quarters(range(40, 70), 95), quarters([36] * 30, channel=9))
    bars = [[(0, 80, 60, -9), (6, 70, 64, 30), (12, 0, 60, 0), (48, 0, 64, 0)]] * 8
    seeds = {
        "midi": [*songs[:3], *[band] * 9, *WHOLE.values(), *(file for file, _ in FLAWED.values())],
        "jagged": [
            jagged_record(bars, bars),
            jagged_record(bars, signature=(7, 16), kind=11, packed=True),
            jagged_header([(0, 0, 90, 200), (2, 90, 300, 999)]),
        ],
        "corpus": [band, songs[0]],
    }[target]
    for number, seed in enumerate(seeds):
        (tmp_path / str(number)).write_bytes(seed)
    done = fuzz(native, target, *sorted(tmp_path.iterdir()))
    assert output_of(done) == f"Done {RUNS[target]} runs\n"


@pytest.mark.parametrize("target", ["rows", "text", "tokens", "bits", "fasttext", "avx2", "avx512"])
def test_odd_shapes_stay_in_bounds_and_match_the_reference(native, target):
    assert output_of(fuzz(native, target)) == f"Done {RUNS[target]} runs\n"


OVERFLOW = "AddressSanitizer: heap-buffer-overflow"
FAULTS = {
    "a read past the offsets": (
        "rows/ragged_column.cpp",
        "const std::int64_t end =",
        "offset(chunk.offsets, index + 2); const std::int64_t end =",
        OVERFLOW,
    ),
    "an unchecked offset": (
        "rows/ragged_column.cpp",
        "begin < 0 || ",
        # The lowest offset of all stays refused, since a sanitizer would stop at its overflow.
        "begin < -1 || ",
        "damaged offsets are refused",
    ),
    "a masked load of a lane too many": (
        "encoder/linear.cpp",
        "weights.inputs - k",
        "weights.inputs - k + 1",
        OVERFLOW,
    ),
    "a write into a buffer's padding": (
        "encoder/layer.cpp",
        "Buffer(starts.back())",
        "Buffer(starts.back() - 1)",
        "AddressSanitizer",
    ),
    "a wrong result": (
        "encoder/layer.cpp",
        "first ? nullptr : contract.bias",
        "contract.bias",
        "the layers match",
    ),
}


@pytest.mark.parametrize(
    ("target", "fault"),
    [
        ("rows", "a read past the offsets"),
        ("rows", "an unchecked offset"),
        ("avx2", "a masked load of a lane too many"),
        ("avx512", "a masked load of a lane too many"),
        ("avx2", "a write into a buffer's padding"),
        ("avx2", "a wrong result"),
    ],
)
def test_a_planted_fault_is_reported(native, target, fault):
    file, sound, faulty, report = FAULTS[fault]
    with planted(native / file, sound, faulty):
        done = fuzz(native, target)
    assert done.returncode != 0
    assert report in done.stderr
