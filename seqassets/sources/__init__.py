"""Files in, Arrow batches out. It knows nothing of shards or stages.

Start with `reading.read_file`. `files` finds and opens a source's files, a module in `formats`
turns one into `Chunk`s, and `shaping` applies the settings that all formats share.
"""
