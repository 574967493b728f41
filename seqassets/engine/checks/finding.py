"""What one check found in one version. A finding that took reading the rows is cached as this."""

from seqassets.store.records import Record


class Finding(Record):
    passed: bool
    message: str
    """What was compared, and for a failure the remedy."""
    skipped: bool = False
    """True if there was nothing to look at."""
    came_with_data: bool = False
    """True for a failure that no stage of the project is known to have caused."""
    may_block: bool = True
    """False for a failure that is only reported, whatever `checks:` says."""


def skipped(reason: str) -> Finding:
    return Finding(passed=True, skipped=True, message=f"Skipped: {reason}")
