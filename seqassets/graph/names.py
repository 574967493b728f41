"""The names that pipelines and stages may take. Both become names in SQL."""

import re

RAW = "raw"

_CATALOG = "assets lineage origins rejects runs shards sources versions"
_DUCKDB_SCHEMAS = "information_schema main memory pg_catalog system temp"
# The words that cannot stand before a dot. After one, as a stage's name does, any word can.
_DUCKDB_KEYWORDS = """
    all analyse analyze and anti any array as asc asof asymmetric at authorization binary both
    by case cast check collate collation column concurrently constraint create cross default
    deferrable desc describe distinct do else end except false fetch for foreign freeze from
    full glob group having ilike in initially inner intersect into is isnull join lambda lateral
    leading left like limit natural not notnull null offset on only or order outer overlaps
    pivot pivot_longer pivot_wider placing positional primary qualify references returning right
    select semi show similar some summarize symmetric table tablesample then to trailing true
    union unique unpack unpivot using variadic verbose when where window with
"""
RESERVED = frozenset(f"{_CATALOG} {_DUCKDB_SCHEMAS} {_DUCKDB_KEYWORDS}".split())


def pipeline_name_problem(name: str) -> str | None:
    if name in RESERVED:
        return f'"{name}" has a meaning in SQL queries. Choose another, such as "{name}_data".'
    return _spelling_problem(name)


def stage_name_problem(name: str) -> str | None:
    if name == RAW:
        return f'"{RAW}" names the rows of the source. Choose another name.'
    return _spelling_problem(name)


def _spelling_problem(name: str) -> str | None:
    if re.fullmatch(r"[a-z][a-z0-9_]*", name):
        return None
    return "a name starts with a lower-case letter, and goes on with those, digits and _."
