"""Numbers and users' text, put into words for people."""

from collections.abc import Iterable, Mapping


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"


def duration(seconds: float) -> str:
    if seconds < 9.95:
        return f"{seconds:.1f} s"
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def tally(counts: Mapping[str, int]) -> str:
    """As in `1,700 too_long, 63 too_short`."""
    ordered = sorted(counts.items(), key=lambda item: -item[1])
    return ", ".join(f"{count:,} {name}" for name, count in ordered)


def consecutive_ranges(numbers: Iterable[int], gap: int = 0) -> list[range]:
    """The numbers as ranges, each of which may bridge holes of up to `gap`."""
    found: list[range] = []
    for number in sorted(numbers):
        if found and number - found[-1].stop <= gap:
            found[-1] = range(found[-1].start, number + 1)
        else:
            found.append(range(number, number + 1))
    return found


def spans(numbers: Iterable[int]) -> str:
    """As in `0-4, 9`."""
    return ", ".join(
        f"{r[0]}-{r[-1]}" if len(r) > 1 else str(r[0]) for r in consecutive_ranges(numbers)
    )


def printable(text: str, keep: str = "") -> str:
    """Spell out control characters, so that data cannot send commands to a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else repr(c)[1:-1] for c in text)


def abridged(value: object, characters: int = 300, *, items: int = 0) -> str:
    """A cell of any type, cut to a length that suits a terminal.

    `items` is the length of a list of which `value` is only the start.
    """
    if isinstance(value, list):
        items = items or len(value)
        shown = 6 if value and isinstance(value[0], float) else 16
        more = f", ... {items:,} in all" if items > shown else ""
        return f"[{', '.join(abridged(item, 40) for item in value[:shown])}{more}]"
    if isinstance(value, bytes):
        return f"<{size(len(value))}>"
    text = "null" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)
    return text if len(text) <= characters else f"{text[:characters]}..."
