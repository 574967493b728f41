"""For `gc`: deleting old Dagster runs from the store's own instance."""

from seqassets.store.layout import Store


def trim_runs(store: Store, cutoff: float, *, dry_run: bool) -> tuple[int, int]:
    """Delete the runs that ended before `cutoff`, and give their number and bytes.

    The mirror shows again whatever they said of the current shards. A user's own `DAGSTER_HOME` is
    left alone, since it may serve other projects.
    """
    # Dagster takes seconds to import, and a run's database is older than `cutoff` if the run is.
    databases = store.dagster_home.glob("history/runs/*-*.db")
    if not any(file.stat().st_mtime < cutoff for file in databases):
        return 0, 0
    from seqassets.defs.compat import run_files
    from seqassets.defs.instance import open_instance

    with open_instance(store, store.dagster_home) as instance:
        old = [
            record.dagster_run.run_id
            for record in instance.get_run_records()
            if record.dagster_run.is_finished and record.update_timestamp.timestamp() < cutoff
        ]
        freed = sum(f.stat().st_size for run in old for f in run_files(store.dagster_home, run))
        for run in [] if dry_run else old:
            instance.delete_run(run)
            for file in run_files(store.dagster_home, run):
                file.unlink(missing_ok=True)
    return len(old), freed
