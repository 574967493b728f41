"""Two commands take turns at a GPU, with no Dagster between them."""

from seqassets_tests.lab import Lab, numbered, wait_until


def gpu_gate(shut):
    return {"use": "my_stages:GpuGate", "at": "11", "shut": str(shut)}


def start_behind_another_run(lab, pipeline):
    """Start a build, and give its process once it says that it waits for its turn."""
    log = lab.folder / f"{pipeline}.log"
    with log.open("w") as errors:
        command = lab.start("build", pipeline, "--json", stderr=errors)
    wait_until(lambda: command.poll() is not None or "Waiting for another run" in log.read_text())
    assert command.poll() is None, log.read_text()
    return command


def test_a_waiting_command_gets_its_turn_when_its_holder_is_killed(lab, own_stages):
    source = {"path": lab.write("a.csv", numbered(12)).name}
    lab.define_all(
        first={"source": source, "stages": {"gate": gpu_gate(lab.write("first", "wait"))}},
        second={"source": source, "stages": {"gate": gpu_gate(lab.folder / "open")}},
    )
    with lab.start("build", "first") as holder:
        try:
            wait_until((lab.folder / "first.pid").exists)
            command = start_behind_another_run(lab, "second")
            assert not (lab.store / "second/gate").exists()
        finally:
            holder.kill()
    command.communicate(timeout=180)
    assert command.returncode == 0
    assert len(lab.rows("second/gate")) == 12


def test_projects_take_turns_at_the_same_gpu_and_not_at_different_ones(
    lab, own_stages, tmp_path, monkeypatch
):
    def project(name, shut):
        other = Lab(tmp_path / name)
        other.write("my_stages.py", own_stages.read_text())
        other.write("a.csv", numbered(12))
        return other.define("a.csv", gate=gpu_gate(shut))

    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "test-a")
    with project("first", shut := lab.write("shut", "wait")).start("build"):
        try:
            wait_until(shut.with_suffix(".pid").exists)
            command = start_behind_another_run(project("second", "absent"), "p")
            monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "test-b")
            assert "Waiting" not in project("third", "absent").run("build").stderr
            assert command.poll() is None
        finally:
            shut.unlink()
    command.communicate(timeout=180)
    assert command.returncode == 0
