"""The share of each input in an asset that was drawn from several, by its stage's counters."""

from collections.abc import Mapping

Shares = dict[str, dict[str, dict[str, float]]]
"""By unit, `rows` or `tokens`, and then by input: its `count` and its `share` of the whole."""


def shares_of(counts: Mapping[str, int]) -> Shares:
    """From the counters of a whole asset that are named as `rows_from_web/tokens` is."""
    shares: Shares = {}
    for unit in ("rows", "tokens"):
        prefix = f"{unit}_from_"
        own = {
            name.removeprefix(prefix): count
            for name, count in counts.items()
            if name.startswith(prefix) and "/" in name
        }
        if total := sum(own.values()):
            shares[unit] = {name: {"count": n, "share": n / total} for name, n in own.items()}
    return shares


def shares_in_words(shares: Shares) -> str:
    """As in `by rows: 75.0% a/raw, 25.0% b/raw; by tokens: 50.0% a/raw, 50.0% b/raw`."""
    return "; ".join(
        f"by {unit}: " + ", ".join(f"{own['share']:.1%} {name}" for name, own in inputs.items())
        for unit, inputs in shares.items()
    )
