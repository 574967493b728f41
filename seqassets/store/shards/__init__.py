"""Writing a shard's Arrow files with `writer`, and reading them, mapped, with `rows`."""
