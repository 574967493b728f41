"""The stage interface, and the built-in stages: `use: filter` is the class in `filter.py`."""
