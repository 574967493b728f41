"""Turn raw sequence data into versioned, training-ready datasets."""
