"""Reading a source's files into raw shards. Start with `ingest.Ingest`."""
