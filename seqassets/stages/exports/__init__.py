"""The formats that `export` writes, one to a file."""
