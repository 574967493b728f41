"""Stages that write files for other tools: `lengths`, and `export` with a module a format."""
