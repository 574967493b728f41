"""What a build reports of an asset, as plain data for the command, Dagster and the store's log."""

from collections.abc import Container
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Any

from seqassets.catalog.shares import shares_of
from seqassets.engine.checks.checker import CheckResult
from seqassets.store.file_names import file_count
from seqassets.store.records import Manifest, Version, add_up
from seqassets.store.run_log import RunRecord


@dataclass(frozen=True)
class AssetResult:
    """One asset at one moment of a build."""

    asset: str
    manifests: list[Manifest | None]
    """By shard. One that is still due has None."""
    built: frozenset[int]
    """The shards that this build made. It reused the others."""
    version: Version | None
    """None until every shard exists."""
    checks: list[CheckResult]
    seconds: float
    """Those of the asset's own work, without imports, downloads and starting processes."""

    @property
    def finished(self) -> dict[int, Manifest]:
        return {number: found for number, found in enumerate(self.manifests) if found}

    def as_json(self) -> dict[str, Any]:
        """The asset's entry in `build --json`."""
        finished, version = self.finished, self.version
        tallies = [manifest.set_aside for manifest in finished.values()]
        warnings = (warning for manifest in finished.values() for warning in manifest.warnings)
        return {
            "version": version and version.id,
            "built": len(self.built),
            "reused": len(finished.keys() - self.built),
            "missing": len(self.manifests) - len(finished),
            "rows": sum(manifest.rows for manifest in finished.values()),
            "files": file_count(version),
            "shares": shares_of(version.counts) if version else {},
            "seconds": round(self.seconds, 3),
            "counts": add_up([finished[number].counts for number in self.built]),
            "set_aside": version.set_aside if version else add_up(tallies),
            "warnings": version.warnings if version else list(dict.fromkeys(warnings)),
            "checks": [asdict(check) for check in self.checks],
        }

    def run_record(
        self,
        shards: Container[int],
        run_id: str | None,
        started: datetime,
        error: str | None = None,
    ) -> RunRecord:
        """The entry in the store's log for a step over these shards, which ends now."""
        finished = {number for number in self.finished if number in shards}
        return RunRecord(
            run_id=run_id,
            asset=self.asset,
            started=started,
            seconds=(datetime.now(UTC) - started).total_seconds(),
            built=len(finished & self.built),
            reused=len(finished - self.built),
            version=self.version.id if self.version and not error else None,
            error=error,
        )
