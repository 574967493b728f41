"""The card of an export, which tells `datasets.load_dataset` how to give the rows back exactly."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from textwrap import indent
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import yaml

from seqassets.stage_api.columns import (
    GENE_LIST,
    GENE_POSITIONS,
    SYMBOL_LIST,
    TokenInfo,
    is_list,
    is_text,
)

EXACT_FOLDER = "exact"
"""Holds a Parquet copy of the rows, where `load_dataset` would misread the text files."""
GENE_LISTS_FOLDER = "gene_lists"
GENE_LISTS_NOTE = (
    "## Genes\n\nA row's `gene_positions` count from 0 through the gene ids in "
    f"`{GENE_LISTS_FOLDER}/<gene_list>.json`. Where it has a `symbol_list`, the file of that name "
    "has the same genes' symbols."
)

# pyarrow's JSON reader takes such text for a time, and `datasets` then spells it another way.
_LIKE_A_DATE = r"^\d{4}-\d\d-\d\d([T ]\d\d[-+:.\dZ]*)?$"
_FLOAT_NAMES = {"halffloat": "float16", "float": "float32", "double": "float64"}


def loadable_split_names(splits: Iterable[str]) -> dict[str, str]:
    """What `load_dataset` calls each split. It takes no hyphen, and keeps `all` for itself.

    >>> list(loadable_split_names(["all", "dev-1", "dev_1"]).values())
    ['all_', 'dev_1_', 'dev_1']
    """
    names = {split: split for split in splits}
    for split in names:
        if "-" in split or split.lower() == "all":
            name = split.replace("-", "_")
            while name in names.values():
                name += "_"
            names[split] = name
    return names


def gene_list_keys(rows: pa.Table | pa.RecordBatch) -> set[str]:
    """The keys of the store's lists through which these rows' `gene_positions` count."""
    names = set(rows.schema.names)
    columns = names & {GENE_LIST, SYMBOL_LIST} if GENE_POSITIONS in names else ()
    return {key for name in columns for key in rows[name].unique().drop_null().to_pylist()}


def traits_of(values: pa.Array, format: str) -> set[str]:
    """Which of `null`, `empty` and `misread` a column has. `misread` is about `load_dataset`."""
    kind = values.type
    if pa.types.is_dictionary(kind):
        return traits_of(values.dictionary_decode(), format)
    traits = {"null"} if values.null_count else set()
    if is_text(kind):
        if pc.equal(pc.binary_length(values), 0).true_count:
            traits.add("empty")
        # pandas ends a cell at a NUL.
        risk = pc.match_substring_regex(values, r"\x00" if format == "csv" else _LIKE_A_DATE)
        is_exact = not risk.true_count
    elif format == "jsonl" and is_list(kind):
        # pyarrow's JSON reader miscounts lists that start with nulls.
        is_exact = not traits_of(values.flatten(), format) & {"null", "misread"}
        is_exact &= not (pa.types.is_fixed_size_list(kind) and values.null_count)
    elif format == "jsonl" and pa.types.is_struct(kind):
        members = [traits_of(member, format) for member in values.flatten()]
        is_exact = bool(members) and not any("misread" in each for each in members)
    elif pa.types.is_floating(kind):
        is_exact = format == "csv" or not pc.is_finite(values.cast(pa.float64())).false_count
    else:
        is_exact = pa.types.is_integer(kind) and not (format == "jsonl" and kind == pa.uint64())
        is_exact |= kind in (pa.bool_(), pa.null(), pa.date32())
    return traits if is_exact else traits | {"misread"}


def misread_columns(traits: Mapping[str, set[str]], format: str) -> list[str]:
    """pandas reads an empty cell of CSV as a null or as empty text, but not as both."""
    return [
        name
        for name, own in traits.items()
        if "misread" in own or (format == "csv" and own >= {"null", "empty"})
    ]


def write_card(
    path: Path,
    schema: pa.Schema,
    format: str,
    *,
    patterns: Mapping[str, str],
    misread: Sequence[str],
    nullable: Sequence[str],
    content: str,
    has_gene_lists: bool,
) -> None:
    """`patterns` finds each split's files, and `nullable` has the columns that have a null.

    `content` is a hash of the rows. `load_dataset` finds a folder in its cache by the card's header
    and never looks at the files, so without the hash it would give an earlier export's rows.
    """
    names = loadable_split_names(patterns)
    files = [{"split": names[split], "path": pattern} for split, pattern in patterns.items()]
    config: dict[str, Any] = {
        "config_name": "default",
        "description": f"Rows {content}",
        "data_files": files,
    }
    header: dict[str, Any] = {"configs": [config]}
    if format != "parquet" and not misread:
        header["dataset_info"] = {"features": _features(schema)}
    if format == "csv" and not misread:
        # pandas reads every cell as text, and Arrow converts that to the types above.
        as_text = (f if f.type == pa.null() else f.with_type(pa.string()) for f in schema)
        config |= {
            "features": _features(as_text),
            "column_names": schema.names,
            "header": 0,
            "skip_blank_lines": False,
            "keep_default_na": False,
            "na_values": {name: [""] for name in nullable},
        }
    columns = {
        field.name: {"type": str(field.type), **TokenInfo.of(field).known()} for field in schema
    }
    splits = (f"`{old}`" + (f" (loads as `{new}`)" * (new != old)) for old, new in names.items())
    blocks = [
        f"---\n{yaml.safe_dump(header, sort_keys=False)}---",
        "# Dataset card",
        "Exported by seqassets. Open this folder with `datasets.load_dataset`.",
        f"## Splits\n\n{', '.join(splits)}",
        "## Columns",
        indent(yaml.safe_dump(columns, sort_keys=False, allow_unicode=True), "    ").rstrip(),
    ]
    if misread:
        blocks.append(
            f"`load_dataset` reads the same rows from `{EXACT_FOLDER}/`, since from {format} it "
            "would change the values of:"
        )
        blocks.append(indent(yaml.safe_dump(list(misread), allow_unicode=True), "    ").rstrip())
    if has_gene_lists:
        blocks.append(GENE_LISTS_NOTE)
    path.write_text("\n\n".join(blocks) + "\n", encoding="utf-8")


def _features(fields: Iterable[pa.Field]) -> list[dict[str, Any]]:
    return [{"name": field.name, **_feature(field.type)} for field in fields]


def _feature(kind: pa.DataType) -> dict[str, Any]:
    """A type as a dataset card spells it."""
    if pa.types.is_dictionary(kind):
        return _feature(kind.value_type)
    if pa.types.is_struct(kind):
        return {"struct": _features(kind)}
    if is_list(kind):
        length = {"length": kind.list_size} if pa.types.is_fixed_size_list(kind) else {}
        return {"list": _feature(kind.value_type), **length}
    return {"dtype": "date32" if kind == pa.date32() else _FLOAT_NAMES.get(str(kind), str(kind))}
