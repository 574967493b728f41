"""`python -m` on this module adds what is new to the records of public names and defaults."""

import json
import sys
from pathlib import Path

from seqassets.graph.stage_classes import find_stage
from seqassets.stages import BUILT_IN
from seqassets_tests.released.surface import surface

HERE = Path(__file__).parent


def stage_defaults():
    found = {
        use: {
            field.alias or name: field.get_default(call_default_factory=True)
            for name, field in find_stage(use, HERE).model_fields.items()
            if not field.is_required()
        }
        for use in BUILT_IN
    }
    return json.loads(json.dumps(found, default=dict))


def update(folder):
    names, defaults = surface(), stage_defaults()
    if lost := set((folder / "surface.txt").read_text().splitlines()) - set(names):
        sys.exit(f"Users rely on these, so put them back: {sorted(lost)}")
    for use, frozen in json.loads((folder / "stage_defaults.json").read_text()).items():
        if not frozen.items() <= defaults[use].items():
            sys.exit(
                f"A default of {use} has changed, which would reuse wrong shards. Put it back."
            )
    (folder / "surface.txt").write_text("\n".join(names) + "\n")
    lines = (f"  {json.dumps(use)}: {json.dumps(own)}" for use, own in defaults.items())
    (folder / "stage_defaults.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    update(HERE)
