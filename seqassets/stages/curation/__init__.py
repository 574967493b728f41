"""Cleaning text: languages, quality rules, near-duplicates and contamination."""
