"""Looking after a store: `gc`, `verify`, and the `leases` that keep what is in use."""
