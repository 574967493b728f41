"""A short seeded run of each fuzz target, under the address and undefined-behaviour sanitizers."""

import subprocess
from pathlib import Path

import pytest

from seqassets_tests.midi.handmade import jagged_header, jagged_record, meter, midi_file, quarters
from seqassets_tests.midi.test_reading import FLAWED, WHOLE

NATIVE = Path(__file__).parents[2] / "native"
RUNS = 2000


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fuzz")
    options = "-DSEQASSETS_FUZZ=ON", "-DSEQASSETS_WERROR=ON", "-DCMAKE_CXX_COMPILER=g++"
    run("cmake", "-S", NATIVE, "-B", folder, *options)
    run("cmake", "--build", folder, "--parallel", "2")
    return folder


@pytest.mark.parametrize("target", ["midi", "jagged", "corpus"])
def test_mutated_input_does_no_harm(programs, target, songs, tmp_path):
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
    output = run(programs / f"fuzz_{target}", str(RUNS), *sorted(tmp_path.iterdir()))
    assert output == f"Done {RUNS} runs\n"
