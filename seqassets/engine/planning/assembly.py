"""Making a version out of finished shards, and counting the input rows that it left."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import UTC, datetime
from itertools import pairwise

import numpy as np
import pyarrow as pa

from seqassets.engine.planning.plans import AssetPlan
from seqassets.engine.planning.recipes import content_of
from seqassets.errors import SeqassetsError
from seqassets.graph.project_file import Node
from seqassets.store.hashing import digest
from seqassets.store.layout import Store
from seqassets.store.lineage.ledger import LEDGER, read_ledger
from seqassets.store.lineage.lineage import Lineage
from seqassets.store.lineage.positions import Positions
from seqassets.store.records import Span, Version, encode_schema
from seqassets.store.shards.rows import part_files
from seqassets.store.shards.writer import schema_difference
from seqassets.wording import tally


def assemble(store: Store, node: Node, plan: AssetPlan, inputs: Mapping[str, Version]) -> Version:
    assert plan.recipe
    shards = [shard for planned in plan.shards if (shard := planned.built)]
    files = [file for shard in shards for file in part_files(store, shard)]
    schemas = [file.schema() for file in {file.part.columns: file for file in files}.values()]
    if len(schemas) > 1:
        raise SeqassetsError(f"{node.asset}: {schema_difference(*schemas[:2])}")
    splits = dict.fromkeys([*plan.splits, *(file.part.split for file in files)])
    version = Version(
        asset=node.asset,
        id="",
        created=datetime.now(UTC),
        recipe=plan.recipe,
        settings=node.stage.model_dump(mode="json", exclude_defaults=True),
        input=node.input,
        input_versions={asset: version.id for asset, version in inputs.items()},
        input_rows=inputs[node.input].rows,
        splits=list(splits) if node.stage.holds_rows else [],
        arrow_schema=encode_schema(schemas[0]) if schemas else None,
        shards=shards,
    )
    facts = [plan.recipe.model_dump(), version.input_versions, content_of(version)]
    return version.model_copy(update={"id": digest(facts)[:16]})


def with_unselected(store: Store, node: Node, version: Version, source: Version) -> Version:
    """The version, with its count of the input rows that it neither used nor set aside."""
    if node.stage.needs_every_record():
        _require_every_record(node, Lineage(store, source))
    if node.stage.holds_rows and not version.rows:
        why = f"Set aside: {tally(version.set_aside)}. " if version.set_aside else ""
        raise SeqassetsError(
            f"{node.asset} keeps none of the {source.rows:,} rows of {source.asset}. "
            f"{why}Check the settings in {node.place}."
        )
    unselected = source.rows - _accounted(store, version, source)
    return version.model_copy(update={"unselected": unselected})


def _require_every_record(node: Node, lineage: Lineage) -> None:
    while lineage.parent:
        lineage = lineage.parent
    for number, reading in enumerate(lineage.version.readings):
        if reading.set_aside:
            lines = lineage.lines(number)
            first = lines.filter(lines["reason"].is_valid()).slice(0, 1).to_pylist()[0]
            raise SeqassetsError(
                f"{first['file']}, line {first['line']}: this record gave no row "
                f"({first['reason']}: {first['value']}). {node.asset} needs every record, since "
                "leaving one out would change the number of every later row. Correct it."
            )


def _accounted(store: Store, version: Version, source: Version) -> int:
    """How many distinct input rows were used or set aside."""
    if not _overlap([span for shard in version.shards for span in shard.inputs]):
        manifests = [shard.manifest for shard in version.shards]
        return sum(manifest.used + sum(manifest.set_aside.values()) for manifest in manifests)
    positions = Positions(source)
    seen = np.zeros(source.rows, np.bool_)
    for shard in version.shards:
        if version.arrow_schema is None:
            for span in shard.inputs:
                seen[positions.of_span(span)] = True
        elif shard.inputs:
            ledger = store.shard_folder(shard.manifest.fingerprint) / LEDGER
            origins: pa.ChunkedArray = read_ledger(ledger, ["origin"])["origin"]
            seen[positions.of_origins(shard.inputs, origins.to_numpy())] = True
    return int(np.count_nonzero(seen))


def _overlap(spans: list[Span]) -> bool:
    by_split = defaultdict(list)
    for span in spans:
        by_split[span.split].append((span.first, span.stop))
    return any(a[1] > b[0] for found in by_split.values() for a, b in pairwise(sorted(found)))
