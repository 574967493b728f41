"""JSON. Start with `reader`, which takes records from `lines` or `scanner` and makes `rows`."""
