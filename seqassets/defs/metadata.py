"""What the UI shows about a shard."""

from typing import Any

import dagster as dg

from seqassets.store.records import Manifest, Version


def shard_metadata(manifest: Manifest, version: Version | None, *, built: bool) -> dict[str, Any]:
    """A range has one data version in Dagster, so each shard's fingerprint goes here."""
    return {
        "rows": manifest.rows,
        "bytes": manifest.size,
        **{f"set aside: {reason}": count for reason, count in manifest.set_aside.items()},
        **manifest.counts,
        **manifest.measures,
        "seconds": round(manifest.seconds, 3),
        "reused": not built,
        "fingerprint": manifest.fingerprint,
        **({"version": version.id} if version else {}),
    }


def asset_key(asset: str) -> dg.AssetKey:
    return dg.AssetKey(asset.split("/"))
