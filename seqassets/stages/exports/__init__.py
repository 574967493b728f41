"""Stages that write files for other tools: `lengths`, and `export`, with its formats."""
