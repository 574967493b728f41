"""Finding the files and folders that a query would write, before it runs."""

import re
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

import duckdb

from seqassets.errors import UsageError

# SQL joins quoted texts that stand on consecutive lines, so the first of those is not the path.
_PATH = re.compile(r"""'((?:[^']|'')*+)'(?!(?:\s|--.*\n)*')|"((?:[^"]|"")*)"|(?![eE]')(\w[\w.]*)""")
_FILE_URL = re.compile(r"^file:(//localhost|//)?(?=/)")
_PARAMETER = re.compile(r"\?|\$\w+")


def written_paths(query: str, parameters: Any = None) -> Iterator[str]:
    """The targets of `COPY ... TO` and of `EXPORT DATABASE`."""
    # DuckDB counts a token's place in bytes.
    data = query.encode(errors="replace")
    tokens = duckdb.tokenize(data.decode())
    starts = [start for start, kind in tokens if kind != duckdb.token_type.comment]
    depth, wanted, unnamed = 0, None, 0
    for start, stop in pairwise([*starts, len(data)]):
        token = re.match(rb"\w+|.", data[start:stop], re.DOTALL)
        word = token[0].lower() if token else b""
        depth += (word == b"(") - (word == b")")
        unnamed += word == b"?"
        if depth:
            continue
        if word == wanted:
            rest = data[stop:].decode()
            # EXPORT DATABASE may name a database first, as in `memory TO 'folder'`.
            target = _target(re.sub(r"(?i)^\w+\s+to\b\s*", "", rest), parameters, unnamed)
            yield _FILE_URL.sub("", target)
            wanted = None
        elif word == b";" or wanted == b"database":
            wanted = None
        else:
            wanted = {b"copy": b"to", b"export": b"database"}.get(word, wanted)
            if word == b"from":  # COPY ... FROM only reads.
                wanted = None


def _target(text: str, parameters: Any, unnamed_before: int) -> str:
    if named := _PATH.match(text):
        in_single, in_double, bare = named.groups()
        return (
            (in_single or "").replace("''", "'")
            or (in_double or "").replace('""', '"')
            or bare
            or "."
        )
    if parameter := _PARAMETER.match(text.removeprefix("(")):
        name = parameter[0].removeprefix("$")
        if isinstance(parameters, Mapping) and name in parameters:
            return str(parameters[name])
        number = int(name) - 1 if name.isdigit() else unnamed_before
        if isinstance(parameters, list | tuple) and number < len(parameters):
            return str(parameters[number])
    raise UsageError(
        "Write the path that the query writes to as plain text, as in: to 'rows.csv'. It is "
        "checked first, so that no file of the project is replaced."
    )
