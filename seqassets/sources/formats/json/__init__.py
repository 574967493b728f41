"""JSON. `reader` tells an array from `lines`, and `values` gives parsed records their types."""
