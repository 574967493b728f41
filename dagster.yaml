# Read by `dagster dev` in a clone, unless DAGSTER_HOME is set.
telemetry:
  enabled: false
nux:
  enabled: false
concurrency:
  pools: {default_limit: 1, granularity: op}
run_monitoring:
  enabled: true
  free_slots_after_run_end_seconds: 1
  poll_interval_seconds: 10
