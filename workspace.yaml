# For `dagster dev` in a clone. It shows the demo, or the project file that SEQASSETS_PROJECT names.
load_from:
  - python_module:
      module_name: seqassets.defs.location
      location_name: seqassets
