"""The last commit, installed from a git URL with the newest releases of its dependencies."""

from seqassets_tests.packaging.environment import CLONE, Environment


def test_a_git_url_installs_and_builds_a_starter(tmp_path, monkeypatch):
    # The wheel's tests have the optimized build, and this one compiles far sooner.
    monkeypatch.setenv("SKBUILD_CMAKE_BUILD_TYPE", "Debug")
    monkeypatch.setenv("CMAKE_ARGS", "-DCMAKE_CXX_FLAGS_DEBUG=-O0")
    user = Environment(tmp_path, f"git+{CLONE.as_uri()}")
    assert user.evaluate("import seqassets; print(seqassets.__file__)").startswith(str(tmp_path))
    user.seqassets("init", "midi")
    assert user.json("build")["assets"]["midi/batches"]["rows"]
