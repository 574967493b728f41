"""The `gpu` pool as it comes: commands alone, with the store's own SQLite home and no daemon."""

from seqassets_tests.lab import numbered, wait_until


def gpu_gate(shut):
    return {"use": "my_stages:GpuGate", "at": "11", "shut": str(shut)}


def start_behind_another_run(lab, pipeline):
    """Start a build, and give its process once it says that it waits for the pool."""
    log = lab.folder / f"{pipeline}.log"
    with log.open("w") as errors:
        command = lab.start("build", pipeline, "--json", stderr=errors)
    wait_until(lambda: command.poll() is not None or "Waiting for another run" in log.read_text())
    assert command.poll() is None, log.read_text()
    return command


def test_a_waiting_command_gets_the_pool_when_its_holder_is_killed(lab, own_stages):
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
