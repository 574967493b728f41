"""What the UI shows about a shard, and about an asset as a whole."""

import base64
import inspect
import json
import re
from typing import Any

import dagster as dg
import pyarrow as pa

from seqassets.catalog.describe import describe, type_name
from seqassets.catalog.matches import KINDS, Kind, Match, Side, matches_of
from seqassets.columns.tokens import TokenInfo
from seqassets.defs.partitions import key_of
from seqassets.engine.checks.checker import CheckResult
from seqassets.graph.asset_graph import AssetGraph
from seqassets.graph.nodes import Node, StageNode
from seqassets.report.preview import picture_of
from seqassets.store.layout import Store
from seqassets.store.records import Manifest, Version
from seqassets.store.snapshot import Snapshot
from seqassets.store.versions import Versions
from seqassets.wording import abridged, printable, size

UP_TO_DATE = "up_to_date"
PUBLISHED_VERSION = "published version"

_PREVIEW_ROWS = 3
_LISTED_FILES = 20
# An underscore inside a word marks nothing up.
_MARKUP = re.compile(r"[*\[<`~|$\\]|&\S*;|://|www\.|(?<![^\W_])_|_(?![^\W_])")


def description(graph: AssetGraph, node: Node) -> str:
    """What one row is, and the code that loads it, from any folder."""
    about = "One record of the source, as it was read."
    use = "rows = asset.dataset(asset.splits[0])  # or .arrow, .pandas, .loader"
    if isinstance(node, StageNode):
        about = inspect.cleandoc(type(node.stage).__doc__ or "")
        use = use if node.stage.holds_rows else "files = list(asset.path.iterdir())"
    # A project that is defined in Python has no file, and its store opens without one.
    opened = json.dumps(str(graph.path or graph.store.location), ensure_ascii=False)
    code = f'project = seqassets.open({opened})\nasset = project.asset("{node.asset}")\n{use}'
    return f"{about}\n\n```python\nimport seqassets\n\n{code}\n```".strip()


def shard_metadata(manifest: Manifest, version: Version | None, *, built: bool) -> dict[str, Any]:
    """A range has one data version in Dagster, so each shard's fingerprint goes here."""
    return {
        "shard rows": manifest.rows,
        "shard bytes": manifest.size,
        **{f"shard set aside: {reason}": count for reason, count in manifest.set_aside.items()},
        **{f"shard {name}": value for name, value in (manifest.counts | manifest.measures).items()},
        "shard seconds": round(manifest.seconds, 3),
        "reused": not built,
        "fingerprint": manifest.fingerprint,
        **({"version": version.id} if version else {}),
    }


def shard_event(
    key: dg.AssetKey, shard: int | None, metadata: dict[str, Any]
) -> dg.AssetMaterialization:
    partition = None if shard is None else key_of(shard)
    return dg.AssetMaterialization(key, partition=partition, metadata=metadata)


def overview(store: Store, version: Version) -> dict[str, Any]:
    """It reads a few thousand rows at most."""
    snapshot = Snapshot.of_version(store, version)
    report = describe(snapshot, None, _PREVIEW_ROWS)
    found: dict[str, Any] = {
        PUBLISHED_VERSION: version.id,
        "size": size(version.size),
        "bytes": version.size,
        "shards": len(version.shards),
        **{f"rows in {split}": rows for split, rows in report["splits"].items()},
        **{f"set aside: {reason}": rows for reason, rows in version.set_aside.items()},
        **({"unselected": version.unselected} if version.unselected else {}),
    }
    if warnings := version.warnings:
        found["warnings"] = dg.MetadataValue.md("\n".join(f"- {plain_text(w)}" for w in warnings))
    if snapshot.schema is not None:
        found |= {"dagster/row_count": version.rows, "preview": _preview(report)}
    if schema := version.row_schema:
        found["dagster/column_schema"] = _columns(schema)
    if files := list(report["files"].items())[:_LISTED_FILES]:
        found["files"] = ", ".join(f"{name} ({size(length)})" for name, length in files)
    for reason, matches in matches_of(store, version, _PREVIEW_ROWS).items():
        found[f"examples of {reason}"] = _pairs(matches, KINDS[reason])
    if picture := picture_of(snapshot):
        image = f"data:image/svg+xml;base64,{base64.b64encode(picture.svg.encode()).decode()}"
        found[picture.title] = dg.MetadataValue.md(f"![{picture.title}]({image})")
    return found


def up_to_date_check(store: Store, asset: str, stale_reason: str | None) -> CheckResult:
    """It fails as an error, since the graph colours an asset for nothing less.

    For an asset that was never built it only warns, so that the asset stays grey.
    """
    is_error = bool(stale_reason and Versions(store, asset).current_id())
    message = stale_reason or "The published version is what a build would give now."
    return CheckResult(UP_TO_DATE, passed=not stale_reason, blocking=is_error, message=message)


def check_fields(key: dg.AssetKey, result: CheckResult) -> dict[str, Any]:
    return {
        "asset_key": key,
        "check_name": result.name,
        "passed": result.passed,
        "severity": dg.AssetCheckSeverity.ERROR if result.blocking else dg.AssetCheckSeverity.WARN,
        "description": readable_text(result.message),
        # Dagster's results are passed or failed, so a skipped check says so here.
        "metadata": {"outcome": result.outcome},
    }


def _columns(schema: pa.Schema) -> dg.TableSchema:
    def about(field: pa.Field) -> str | None:
        return ", ".join(f"{k} {v}" for k, v in TokenInfo.of(field).known().items()) or None

    return dg.TableSchema([dg.TableColumn(f.name, type_name(f.type), about(f)) for f in schema])


def _preview(report: dict[str, Any]) -> dg.MarkdownMetadataValue:
    """One column of the table for each row, since rows are long and few."""
    pairs = list(zip(report["first_rows"], report["decoded"], strict=True))
    lines = [["", *(f"Row {n} of {report['split']}" for n in range(len(pairs)))]]
    lines.append(["---"] * len(lines[0]))
    for column in (column["name"] for column in report["columns"]):
        lines.append([plain_text(column), *(plain_text(abridged(row[column])) for row, _ in pairs)])
        if column in pairs[0][1]:
            lines.append(
                ["*decoded*", *(plain_text(abridged(texts[column])) for _, texts in pairs)]
            )
    return dg.MetadataValue.md("\n".join(f"| {' | '.join(cells)} |" for cells in lines))


def _pairs(matches: list[Match], kind: Kind) -> dg.MarkdownMetadataValue:
    """Each row that was set aside, beside the row that it is like."""
    forms = {"plain": "{}", "marked": "**{}**", "gap": " *\\[{}\\]* "}

    def where(side: Side) -> str:
        return f"*{plain_text(', from '.join(filter(None, [side.name, side.location])))}*"

    def text(side: Side) -> str:
        return "".join(forms[piece.kind].format(plain_text(piece.text)) for piece in side.pieces)

    lines = [[kind.measure, "Set aside", kind.other_title], ["---"] * 3]
    for match in matches:
        sides = match.row, match.other
        lines += [[match.figure, *map(where, sides)], ["", *map(text, sides)]]
    table = "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
    marked = "the two share" if kind.marks_shared else "differ"
    return dg.MetadataValue.md(f"The words that {marked} are in bold.\n\n{table}")


def plain_text(text: str) -> str:
    """Data is never read as Markdown, which could make the browser fetch an image."""
    return re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", printable(text))


def readable_text(message: str) -> str:
    """A message for a description, which some pages read as Markdown and others show as it is.

    Those would show the backslashes of `plain_text`, so a word that has markup becomes code.
    """

    def word(match: re.Match[str]) -> str:
        if match["code"] or not _MARKUP.search(text := match[0]):
            return match[0]
        if "`" not in text:
            return f"`{text}`"
        fence = "`" * (text.count("`") + 1)
        return f"{fence} {text} {fence}"

    words = re.compile(r"(?P<code>`[^`]+`[.,]?(?!\S))|\S+")
    return "\n\n".join(words.sub(word, printable(line)) for line in message.splitlines())
