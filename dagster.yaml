# Read by `dagster dev` in a clone, unless DAGSTER_HOME is set.
telemetry:
  enabled: false
nux:
  enabled: false
