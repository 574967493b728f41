# Read by `dagster dev` in a clone, unless DAGSTER_HOME is set.
telemetry:
  enabled: false
nux:
  enabled: false
concurrency:
  pools: {default_limit: 1, granularity: op}
run_queue:
  dequeue_interval_seconds: 1
  dequeue_use_threads: true
  # The code location cannot be reached for a moment when it is loaded again.
  max_user_code_failure_retries: 5
  user_code_failure_retry_delay: 2
run_monitoring:
  enabled: true
  free_slots_after_run_end_seconds: 1
  poll_interval_seconds: 10
