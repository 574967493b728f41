"""Checks on a source as a whole, once each of its files has been read."""

from collections.abc import Sequence

import pyarrow as pa

from seqassets.engine.ingest.file_pass import Outcome
from seqassets.errors import SeqassetsError
from seqassets.store.records import add_up, decode_schema
from seqassets.wording import counted, tally

# A tiny file with a few bad lines is over any share, and still probably of the right format.
_ALWAYS_TOLERATED = 10


def check_malformed(outcomes: Sequence[Outcome], max_share: float, place: str) -> str | None:
    """Fail if too many records are malformed; else give a warning about them, if there are any."""
    malformed = sum(outcome.malformed for outcome in outcomes)
    if not malformed:
        return None
    readings = [outcome.reading for outcome in outcomes]
    records = sum(
        sum([*reading.rows.values(), *reading.set_aside.values()]) for reading in readings
    )
    examples = [example for outcome in outcomes for example in outcome.examples][:3]
    listed = "".join(f"\n  {example}" for example in examples)
    if malformed > _ALWAYS_TOLERATED and malformed > max_share * records:
        raise SeqassetsError(
            f"{malformed:,} of the {records:,} records of {place} are malformed, so this is "
            f"probably the wrong format. The first:{listed}\n"
            f"Check format: and delimiter:, or raise max_bad_rows: above {max_share:g}."
        )
    return f"{place}: set aside {counted(malformed, 'malformed record')}, starting with:{listed}"


def check_columns_agree(outcomes: Sequence[Outcome], place: str) -> list[pa.Schema]:
    """The schemas of the files that gave rows. There must be one, and all have the same names."""
    found = [
        (outcome.reading.files[0], decode_schema(outcome.arrow_schema))
        for outcome in outcomes
        if outcome.arrow_schema and outcome.shards
    ]
    if not found:
        set_aside = add_up([outcome.reading.set_aside for outcome in outcomes])
        why = f"Set aside: {tally(set_aside)}. " if set_aside else ""
        files = ", ".join(outcome.reading.files[0] for outcome in outcomes[:3])
        raise SeqassetsError(f"There are no rows in {files}. {why}Check the files and {place}.")
    first_file, first = found[0]
    for file, schema in found:
        if set(schema.names) != set(first.names):
            raise SeqassetsError(
                f"The columns of {file} ({', '.join(schema.names)}) disagree with those of "
                f"{first_file} ({', '.join(first.names)}). Select the ones they share with "
                f"columns: in {place}, or give each file its own names:."
            )
    return [schema for _, schema in found]
