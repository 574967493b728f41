"""For `gc`: deleting the Dagster runs that the UI no longer needs."""

from seqassets.store.layout import Store


def trim_runs(store: Store, cutoff: float, *, dry_run: bool) -> tuple[int, int]:
    """Delete runs that ended before `cutoff`, and give their number and bytes.

    A run stays while it has the latest event of any partition or check, so no status changes.
    A user's own `DAGSTER_HOME` is left alone, since it may serve other projects.
    """
    # Dagster takes seconds to import, and a run's database is older than `cutoff` if the run is.
    databases = store.dagster_home.glob("history/runs/*-*.db")
    if not any(file.stat().st_mtime < cutoff for file in databases):
        return 0, 0
    from seqassets.defs.compat import sqlite
    from seqassets.defs.instance import open_instance

    with open_instance(store, store.dagster_home) as instance:
        if not sqlite.is_in_use(instance):
            return 0, 0
        with sqlite.fast_event_log(instance):
            latest = sqlite.latest_run_ids(instance)
            old = [
                record.dagster_run.run_id
                for record in instance.get_run_records()
                if record.dagster_run.is_finished
                and record.update_timestamp.timestamp() < cutoff
                and record.dagster_run.run_id not in latest
            ]
            freed = sum(f.stat().st_size for run in old for f in sqlite.run_files(instance, run))
            for run in [] if dry_run else old:
                sqlite.delete_run(instance, run)
    return len(old), freed
