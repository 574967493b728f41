"""Finding a source's files, here or on a server, and opening them as bytes or as text."""
