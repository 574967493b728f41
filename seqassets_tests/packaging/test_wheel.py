"""A wheel made from the sdist, installed with the oldest releases of its dependencies."""

import platform
import shutil
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from seqassets.starters import DEMO_KINDS
from seqassets_tests.packaging.environment import CLONE, Environment, floors, run

IS_X86 = platform.machine() == "x86_64"


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    # This makes the sdist, and then the wheel from the sdist alone.
    run(sys.executable, "-m", "build", "--outdir", folder, CLONE, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def user(dist, tmp_path_factory):
    (wheel,) = dist.glob("*.whl")
    return Environment(tmp_path_factory.mktemp("user"), wheel, floors())


@pytest.fixture(scope="module")
def demo(user):
    return user.json("demo", ".")["assets"]


def source_files(*paths):
    listing = ("git", "ls-files", "--cached", "--others", "--exclude-standard", *paths)
    return set(run(*listing, cwd=CLONE).splitlines())


def test_the_sdist_holds_the_sources_and_the_manual(dist):
    (sdist,) = dist.glob("*.tar.gz")
    with tarfile.open(sdist) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    wanted = source_files(
        "seqassets", "native", "docs", "README.md", "CHANGELOG.md", "pyproject.toml"
    )
    assert names == wanted | {"PKG-INFO"}


def test_the_wheel_holds_the_package_and_its_compiled_modules(dist):
    (wheel,) = dist.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        entries = [entry.filename for entry in archive.infolist() if not entry.is_dir()]
    names = {name for name in entries if ".dist-info/" not in name}
    compiled = {name for name in names if name.endswith(".so")}
    assert names - compiled == source_files("seqassets")
    modules = ["_bits", "_fasttext", "_rows", "_text", "_tokens", "midi/_core"]
    modules += ["encoder/_avx2", "encoder/_avx512"] if IS_X86 else []
    assert {name.partition(".")[0] for name in compiled} == {f"seqassets/{m}" for m in modules}


def test_the_demo_builds_and_writes_its_report(user, demo):
    assert {name.partition("/")[0] for name in demo} == set(DEMO_KINDS)
    assert "molecules/embeddings" in (user.folder / "report.html").read_text()


def test_duckdb_datasets_and_pandas_read_the_rows(user, demo):
    counts = user.evaluate(
        "import seqassets\n"
        "project = seqassets.open()\n"
        "asset = project.asset('molecules/embeddings')\n"
        "selected = project.sql('select * from molecules.embeddings')\n"
        "print(len(selected), len(asset.dataset()), len(asset.pandas()))"
    )
    assert counts.split() == [str(demo["molecules/embeddings"]["rows"])] * 3


@pytest.mark.skipif(not IS_X86, reason="only x86-64 has code for several instruction sets")
def test_a_processor_without_avx_gives_the_same_rows(user, tmp_path, monkeypatch):
    # Where this is set, NumPy's BLAS uses the instructions that it names, whatever the processor.
    monkeypatch.delenv("OPENBLAS_CORETYPE", raising=False)
    qemu = shutil.which("qemu-x86_64")
    assert qemu, "install Debian's qemu-user"
    program = shutil.copy(Path(__file__).with_name("use_native_modules.py"), tmp_path)
    here = run(user.python, program, "here", cwd=tmp_path)
    emulated = run(qemu, "-cpu", "Nehalem", user.python, program, "emulated", cwd=tmp_path)
    assert "web/clean" in here
    assert emulated == here
