"""Where a store's bytes are kept: in a folder, or in a bucket. `base` defines what both offer."""
