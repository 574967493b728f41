"""The dataset card: which files make each split, and how the rows came to be."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from textwrap import indent
from typing import Any

import yaml

from seqassets.catalog.shares import Shares, shares_of
from seqassets.columns.tokens import TokenInfo
from seqassets.graph.card_settings import CardSettings
from seqassets.push.contents import Contents
from seqassets.push.provenance import SourceLine, Step, publishable
from seqassets.push.summary import Summary
from seqassets.stages.exports.card import loadable_split_names
from seqassets.store.records import Version, without_credentials
from seqassets.wording import abridged, counted, printable, size

# The Hub refuses a card of some megabytes, and nobody reads so long a table.
_MOST_LINES = 500
_SAMPLE_CHARACTERS = 500
# The Hub refuses a card whose header has a licence that it does not know. These are the usual ones.
_HUB_LICENSE = re.compile(
    r"mit|apache-2\.0|bsd(-[23]-clause)?|cc0-1\.0|cc-by(-sa)?-[34]\.0|cc-by-nc(-sa|-nd)?-[34]\.0"
    r"|cc-by-nd-4\.0|odc-by|odbl|pddl|gpl-[23]\.0|[al]gpl-3\.0|mpl-2\.0|gfdl|openrail|unlicense"
    r"|cdla-(sharing-1|permissive-[12])\.0|unknown",
    re.IGNORECASE,
)


def write_card(
    version: Version,
    contents: Contents,
    steps: Sequence[Step],
    settings: CardSettings,
    summary: Summary,
) -> str:
    """It holds no time of the push, so an unchanged version gives an unchanged card."""
    header: dict[str, Any] = {"pretty_name": version.asset, "tags": ["seqassets"]}
    license, notes = publishable(settings.license), without_credentials(settings.notes)
    if license:
        header["license"] = license.lower() if _HUB_LICENSE.fullmatch(license) else "other"
    header |= contents.front_matter
    blocks = [
        f"---\n{_yaml(header)}\n---",
        f"# {_text(version.asset)}",
        f"Version `{version.id}`, built by seqassets on {version.created:%Y-%m-%d}."
        + (" Open it with `datasets.load_dataset`." if contents.splits else ""),
        license and f"Licence: {_text(license)}",
        notes and f"## Notes\n\n{_paragraphs(notes)}",
        *(_rows(version, contents) if version.arrow_schema else _files(contents)),
        contents.notes.strip(),
        *_summary(summary),
        "## How it was made",
        *(block for step in steps for block in _step(step)),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _rows(version: Version, contents: Contents) -> Iterator[str]:
    yield "## Splits"
    names = loadable_split_names(contents.splits)
    renamed = {old: new for old, new in names.items() if new != old}
    yield _table(
        ["Split", "Loads as", "Rows", "Files"],
        (
            [
                _code(split),
                _code(renamed.get(split)),
                f"{rows:,}",
                f"{len(contents.splits.get(split, ())):,}",
            ]
            for split, rows in version.split_rows.items()
        ),
    )
    yield "## Columns"
    yield _table(
        ["Column", "Type", "Tokenizer"],
        (
            [_code(field.name), _code(str(field.type)), _code(TokenInfo.of(field).tokenizer)]
            for field in version.row_schema or ()
        ),
    )


def _files(contents: Contents) -> Iterator[str]:
    yield "## Files"
    lines = ([_code(f.name), size(f.stored_size), _code(f.content)] for f in contents.files)
    yield _table(["File", "Size", "XXH3-128"], lines)


def _summary(summary: Summary) -> Iterator[str]:
    if summary.tokens:
        yield "## Tokens"
        yield "Padding is not counted."
        yield _table(
            ["Column", "Split", "Tokens"],
            (
                [_code(name), _code(split), f"{count:,}"]
                for name, splits in summary.tokens.items()
                for split, count in splits.items()
            ),
        )
    if any(summary.shares.values()):
        yield "## Shares of the inputs"
        yield _shares(summary.shares)
    if summary.sample or summary.withheld:
        yield "## A sample row"
        values = summary.sample.items()
        yield _table(
            ["Column", "Value"], (_codes([n, abridged(v, _SAMPLE_CHARACTERS)]) for n, v in values)
        )
    if summary.withheld:
        names = ", ".join(_codes(summary.withheld))
        yield f"Not shown, since `mask` did not go through them: {names}."


def _shares(by_split: Mapping[str, Shares]) -> str:
    lines = []
    for split, shares in by_split.items():
        for name in shares.get("rows", ()):
            line = _codes([split, name])
            for unit in ("rows", "tokens"):
                own = shares.get(unit, {}).get(name)
                line += [f"{own['count']:,}", f"{own['share']:.1%}"] if own else ["", ""]
            lines.append(line)
    return _table(["Split", "Input", "Rows", "Share of rows", "Tokens", "Share of tokens"], lines)


def _step(step: Step) -> Iterator[str]:
    version = step.version
    yield f"### {_text(version.asset)}"
    inputs = ", ".join(map(_code, version.input_versions))
    kind = (
        "A source" if version.readings else f"{_code(publishable(version.recipe.use))} of {inputs}"
    )
    kept = f"It has {counted(version.rows, 'row')}." if version.arrow_schema else "It holds files."
    unused = counted(version.unselected, "row")
    left = f" It took a part of its input, and left {unused} unused." if version.unselected else ""
    yield f"{kind}, version `{version.id}`. {kept}{left}"
    yield indent(_yaml(step.settings), "    ") if step.settings else ""
    yield _shares({"train": shares_of(version.counts)})
    yield _table(
        ["File", "Size", "Rows", "Share", "SHA-256", "Hash of its rows"],
        (_source(line, version.rows) for line in step.sources),
    )
    if step.sources:
        yield (
            "The hash of a file's rows is that of its shards as seqassets stored them. It changes "
            "with the values that were read, and not with the file's name or compression."
        )
    yield _table(["Setting", "Commit or hash"], map(_codes, step.resources.items()))
    set_aside = version.set_aside.items()
    yield _table(["Set aside as", "Rows"], ([_code(why), f"{n:,}"] for why, n in set_aside))
    # A warning's later lines quote raw records, which may hold columns that the user left out.
    warnings = (
        each.partition("\n")[0].removesuffix(", starting with:") for each in version.warnings
    )
    yield _table(["Warning"], ([_text(publishable(warning))] for warning in warnings))
    yield _table(
        ["Check", "Result", "Finding"],
        ([check.name, check.outcome, _text(publishable(check.message))] for check in step.checks),
    )


def _source(line: SourceLine, all_rows: int) -> list[str]:
    more = f" and {len(line.files) - 1:,} more" if line.files[1:] else ""
    hashes = _codes([line.sha256, line.rows_hash])
    share = f"{line.rows / all_rows:.1%}" if all_rows else ""
    return [_code(line.files[0]) + more, size(line.size), f"{line.rows:,}", share, *hashes]


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Nothing if there are no rows, and no column that is empty."""
    if not (lines := list(rows)):
        return ""
    used = [index for index in range(len(header)) if any(line[index] for line in lines)]
    shown = [header, ["---"] * len(header), *lines[:_MOST_LINES]]
    more = f"\n\nThere are {len(lines) - _MOST_LINES:,} more." if lines[_MOST_LINES:] else ""
    return "\n".join(f"| {' | '.join(line[index] for index in used)} |" for line in shown) + more


def _codes(texts: Iterable[str | None]) -> list[str]:
    return list(map(_code, texts))


def _code(text: str | None) -> str:
    """Text that Markdown shows as it is, also in a table."""
    if not text:
        return ""
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    space = " " if "`" in text else ""
    return fence + space + printable(text).replace("|", r"\|") + space + fence


def _text(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|&$~]|(?<!\w)_", r"\\\g<0>", printable(text))


def _paragraphs(text: str) -> str:
    """Text whose lines stay lines, and do not become headings, lists or code."""
    lines = (_text(line.strip()) for line in text.strip().splitlines())
    escaped = (re.sub(r"^(\d*)([-+#=.):])", r"\1\\\2", line) for line in lines)
    # Two spaces at the end of a line keep its break.
    return re.sub(r"(?<=\S)\n(?=\S)", "  \n", "\n".join(escaped))


def _yaml(value: Any) -> str:
    return yaml.safe_dump(value, sort_keys=False, allow_unicode=True, width=100).rstrip("\n")
