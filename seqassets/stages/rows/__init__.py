"""Stages that choose and order rows of any kind: `filter`, `dedupe`, `shuffle` and `split`."""
