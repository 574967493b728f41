"""A store in a bucket, beside one in a folder: its size, a build, and a build with nothing due.

The bucket is SeaweedFS on this machine, so the server takes its share of the cores.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

import corpus
import harness
import overhead
import recipes

from seqassets.store.layout import Store
from seqassets.wording import size

sys.path.append(str(Path(__file__).parents[1]))
from seqassets_tests.store import buckets


def moved_to(url: str, project: Path) -> Path:
    """The same project, with its store at `url`."""
    (file := project.with_name("bucket.yaml")).write_text(f"store: {url}\n{project.read_text()}")
    return file


def command(*words: object) -> str:
    return harness.run([sys.executable, "-m", "seqassets", *map(str, words)]).output


def versions(build: harness.Measured) -> dict[str, str]:
    return {name: asset["version"] for name, asset in json.loads(build.output)["assets"].items()}


def stored_bytes(endpoint: str, prefix: str) -> int:
    listing = buckets.raw_client(endpoint).get_paginator("list_objects_v2")
    return sum(listing.paginate(Bucket=buckets.BUCKET, Prefix=prefix).search("Contents[].Size"))


def web_recipe(folder: Path, endpoint: str, megabytes: int) -> None:
    corpus.write_english(pages := folder / "pages", megabytes * 10**6, 2)
    project, given = harness.define_all(folder, **recipes.web(pages)), harness.disk_bytes(pages)
    # The first build on a machine downloads the tokenizer, which is not to be timed.
    corpus.write_english(few := folder / "first/pages", 10**5)
    harness.build(harness.define_all(few.parent, **recipes.web(few)))
    local = harness.build(project)
    remote = harness.build(moved_to(url := f"s3://{buckets.BUCKET}/web", project))
    assert versions(remote) == versions(local)
    os.environ["SEQASSETS_CACHE"] = str(folder / "another machine")
    query = "select count(*), sum(hash(input_ids))::text from web.blocks"
    assert command("sql", query, "-f", url) == command("sql", query, "-f", project)
    sizes = harness.disk_bytes(folder / "store"), stored_bytes(endpoint, "web/")
    rows = [
        [name, size(stored), f"{stored / given:.2f}", f"{build.seconds:.1f}", size(build.heap)]
        for name, stored, build in zip(("Folder", "Bucket"), sizes, (local, remote), strict=True)
    ]
    header = ["Store", "Size", "Of the input", "Seconds", "Heap"]
    harness.report(f"The web recipe on {size(given)}", header, rows)
    figure = f"{sizes[1] / given:.2f} x the input, {remote.seconds / local.seconds:.2f} x the time"
    harness.headline("The web recipe in a bucket", f"{figure} of a folder", whole=remote)


def nothing_due(folder: Path, endpoint: str, shards: int, delay: float) -> None:
    project = overhead.write_project(folder, shards * overhead.ROWS_A_SHARD, overhead.ROWS_A_SHARD)
    remote = moved_to(url := f"s3://{buckets.BUCKET}/shards", project)
    # A copy makes a fifth of the requests that a build of so many small shards would.
    first, rows = harness.build(project), []
    command("copy", url, "-f", project)
    os.environ["SEQASSETS_CACHE"] = str(folder / "another machine")
    with buckets.Proxy(endpoint) as proxy:
        os.environ["AWS_ENDPOINT_URL"], proxy.delay = proxy.url, delay
        for name in ("First, after a copy", "Again", "And again"):
            proxy.requests.clear()
            idle = harness.build(remote)
            assert versions(idle) == versions(first)
            assert not any(idle.asset(asset)["built"] for asset in versions(idle))
            fetched = sum(request.received for request in proxy.requests)
            rows.append([name, f"{idle.seconds:.2f}", len(proxy.requests), size(fetched)])
        proxy.shutdown()
    title = f"Nothing due over {shards:,} shards, with {delay * 1000:.0f} ms added to each request"
    harness.report(title, ["", "Seconds", "Requests", "Fetched"], rows)
    job = f"Nothing due, {shards:,} shards in a bucket"
    harness.headline(job, f"{len(proxy.requests)} requests", whole=idle)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=200, help="of pages; 0 leaves them out")
    parser.add_argument("--shards", type=int, default=1000, help="0 leaves them out")
    parser.add_argument("--milliseconds", type=int, default=30, help="added to each request")
    options = parser.parse_args()
    if not buckets.weed():
        sys.exit("Put weed, of SeaweedFS 4.18 or later, on the PATH.")
    with tempfile.TemporaryDirectory() as name, buckets.seaweedfs(Path(name)) as endpoint:
        for variable in [variable for variable in os.environ if variable.startswith("AWS_")]:
            del os.environ[variable]
        os.environ.update(buckets.environment(endpoint), SEQASSETS_CACHE=f"{name}/cache")
        # A new server holds conditional puts back for some seconds, which are not to be timed.
        Store.at(f"s3://{buckets.BUCKET}/first").create()
        if options.megabytes:
            web_recipe(Path(name, "web"), endpoint, options.megabytes)
        if options.shards:
            nothing_due(Path(name, "shards"), endpoint, options.shards, options.milliseconds / 1000)


if __name__ == "__main__":
    main()
