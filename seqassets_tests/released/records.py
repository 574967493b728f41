"""`python -m` on this module records each built-in stage's version and defaults."""

import json
import sys
from pathlib import Path

from seqassets.engine.ingest.ingest import READER_VERSION
from seqassets.graph.code_hashes import code_version
from seqassets.graph.stage_classes import find_stage
from seqassets.sources.settings import ReadSettings
from seqassets.stage_api.setting_types import Role, setting_notes
from seqassets.stages import BUILT_IN

RECORD = Path(__file__).with_name("stage_defaults.json")


def defaults_of(kind):
    """Those that decide the output."""
    run_only = {name for name, role in setting_notes(kind, Role) if role is Role.RUN_ONLY}
    found = {
        field.alias or name: field.get_default(call_default_factory=True)
        for name, field in kind.model_fields.items()
        if not field.is_required() and name not in run_only
    }
    return json.loads(json.dumps(found, default=dict))


def stage_defaults():
    stages = {use: find_stage(use, RECORD.parent) for use in BUILT_IN}
    return {
        "source": {"version": READER_VERSION, "defaults": defaults_of(ReadSettings)},
        **{
            use: {"version": code_version(kind), "defaults": defaults_of(kind)}
            for use, kind in stages.items()
        },
    }


def changed_under_one_version(recorded, now):
    """The defaults that differ from the record while their stage's version is no higher."""
    return [
        f"{use}.{name}"
        for use in sorted(recorded.keys() & now.keys())
        if int(now[use]["version"]) <= int(recorded[use]["version"])
        for name in _changed(recorded[use]["defaults"], now[use]["defaults"])
    ]


def _changed(old, new):
    """A setting that is new, gone or now required cannot give an old fingerprint a new meaning."""
    for name in sorted(old.keys() & new.keys()):
        if old[name] and isinstance(old[name], dict) and isinstance(new[name], dict):
            yield from (f"{name}.{inner}" for inner in _changed(old[name], new[name]))
        elif old[name] != new[name]:
            yield name


def update(file):
    now = stage_defaults()
    if file.exists() and (changed := changed_under_one_version(json.loads(file.read_text()), now)):
        sys.exit(
            f"These defaults have changed: {', '.join(changed)}. A default is left out of "
            "fingerprints, so raise the stage's version, or old shards would be reused."
        )
    lines = (f"  {json.dumps(use)}: {json.dumps(own)}" for use, own in now.items())
    file.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    update(RECORD)
