"""Build a project that calls the compiled modules, and print a hash of each asset's rows.

It all runs in this process, because a child process would leave an emulator.
"""

import hashlib
import json
import sys
from pathlib import Path

import yaml

import seqassets
from seqassets.engine.build import Build
from seqassets.engine.progress import Reporter
from seqassets.graph.asset_graph import AssetGraph
from seqassets.graph.operation import Compute
from seqassets.starters import web, write_starters

file = Path(sys.argv[1], "seqassets.yaml").resolve()
write_starters(file, ["midi", "web"])
project = yaml.safe_load(file.read_text())
stages = project["pipelines"]["web"]["stages"]
# These need extras, and so does a WARC file.
del stages["allowed"], stages["pages"], stages["english"]
pages = [{"text": text} for text in web.sample()[0].values()]
file.with_name("pages.json").write_text(json.dumps(pages))
project["pipelines"]["web"]["source"]["path"] = "pages.json"
stages["shuffled"] = {"use": "shuffle", "seed": 0}
file.write_text(yaml.safe_dump(project, sort_keys=False))

with Build(AssetGraph.load(file), Reporter(lambda line: None), compute=Compute(workers=1)) as build:
    names = sorted(build.run())
for name in names:
    rows = seqassets.open(file).asset(name).arrow().to_pylist()
    print(name, len(rows), hashlib.sha256(repr(rows).encode()).hexdigest())
