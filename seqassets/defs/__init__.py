"""A project as Dagster sees it. Nothing outside this package imports Dagster.

It records what a `Build` does, and decides nothing about what is due. Start with `definitions`;
`steps` turns a build's results into events, and `runs` carries out a build as Dagster runs.
The command does not wait for Dagster to load: `recorder` builds, and `replay` follows behind.
"""
