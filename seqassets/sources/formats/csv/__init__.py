"""Delimited text. `reader` gives the rows, once `layout` has found the delimiter and the header."""
