"""Files in, Arrow batches out. `finding` lists a source's files, and `reading` streams one."""
