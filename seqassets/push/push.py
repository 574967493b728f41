"""The steps of a push, in an order that leaves a whole version readable after any of them."""

import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from seqassets.engine.execution.workers import core_count, in_order
from seqassets.engine.progress import Reporter
from seqassets.errors import SeqassetsError, UsageError
from seqassets.graph.asset_graph import AssetGraph
from seqassets.graph.card_settings import CardSettings
from seqassets.graph.protected_files import refuse_overwriting
from seqassets.paths import expand_home
from seqassets.push.card import write_card
from seqassets.push.contents import CARD, DataFile, contents_of
from seqassets.push.croissant import write_croissant
from seqassets.push.destinations import DRAFT, folder_of, open_destination
from seqassets.push.listing import (
    JOURNAL,
    DestinationListing,
    Entry,
    Journal,
    entry_of,
    staged_name,
)
from seqassets.push.provenance import provenance_of
from seqassets.push.summary import summary_of
from seqassets.sources.secrets import scheme_of
from seqassets.store.full_disk import noting_if_full
from seqassets.store.layout import PRIVATE, Store
from seqassets.store.records import Version

CROISSANT = "croissant.json"
# Each holds a finished file in the temporary folder until it is sent.
_MOST_THREADS = 4
_MOST_FILES_IN_A_HUB_FOLDER = 10_000


class Push:
    """One version on its way to one destination. `Project.push` makes it.

    Making it looks at the destination and changes nothing. `run` then writes the journal, sends the
    data, writes the cards, and last removes what only the earlier version needed.
    """

    def __init__(
        self,
        store: Store,
        graph: AssetGraph | None,
        version: Version,
        address: str,
        options: Mapping[str, Any],
        reporter: Reporter,
        *,
        replace: bool = False,
    ) -> None:
        """With `replace`, the version may take the place of another asset."""
        self._version, self._address, self._reporter = version, address, reporter
        self._contents = contents_of(store, version)
        self._files = self._contents.files
        self._check()
        if scheme_of(address) and PRIVATE in address.split("/"):
            raise UsageError(f"The destination is inside a store's {PRIVATE}/. Name another place.")
        message = f"Push version {version.id} of {version.asset}"
        self._destination = open_destination(address, dict(options), message)
        names = [file.name for file in self._files]
        self._there = there = DestinationListing(
            self._destination, address, names, (CARD, CROISSANT)
        )
        if there.journal and there.journal.asset != version.asset and not replace:
            raise UsageError(
                f"{address} holds {there.journal.asset}, which a push of {version.asset} would "
                "remove. Push to another place, or pass --replace (replace=True in Python)."
            )
        self._provenance = provenance_of(store, graph, version, reporter)
        pipeline = graph.pipelines.get(version.asset.partition("/")[0]) if graph else None
        self._card_settings = pipeline.card if pipeline else CardSettings()
        with reporter.working("Counting for the card"):
            self._summary = summary_of(store, self._provenance)

        self._due = [file for file in self._files if not there.has(file.name, file.content)]
        replacing = (file for file in self._due if there.may_have_other(file.name, file.content))
        self._staged = {file.name: staged_name(file) for file in replacing}
        there.look_at(self._staged.values())
        self._cards = self._cards_for({})
        self._unneeded = sorted(there.ours.keys() - {*names, *self._cards})
        written = [*names, *self._staged.values(), *self._cards]
        if not scheme_of(address):
            touched = (JOURNAL, DRAFT, *written, *self._unneeded)
            paths = [expand_home(address) / name for name in touched]
            refuse_overwriting(graph, store, paths, also_new=True)
        there.refuse_to_overwrite(written)
        self._sizes = dict(there.sizes)
        self._sent: list[str] = []

    def dry_run(self) -> dict[str, Any]:
        """What `run` would give. A killed push may have sent some of the files already."""
        self._sent = [file.name for file in self._due if not self._there.name_of(file.content)]
        return self._result(dry_run=True)

    def run(self) -> dict[str, Any]:
        is_settled = self._there.journal == self._final_journal() if not self._due else False
        if is_settled and not self._changed_cards():
            return self._result(dry_run=False)
        with tempfile.TemporaryDirectory() as name, noting_if_full(name):
            self._scratch = Path(name)
            interim = self._cards_for(self._staged) if self._staged else {}
            self._write({JOURNAL: self._opening_journal(interim).model_dump_json().encode()})
            self._send_data()
            self._confirm(
                {self._staged.get(f.name, f.name): self._sizes[f.name] for f in self._due}
            )
            # Files of the same name cannot all change at once, so cards point elsewhere meanwhile.
            self._write(interim)
            for final, staged in self._staged.items():
                self._destination.copy(staged, final)
            self._confirm({final: self._sizes[final] for final in self._staged})
            self._write(self._cards if interim else self._changed_cards())
            for unneeded in sorted({*self._unneeded, *self._staged.values()}):
                self._destination.remove(unneeded)
            journal = {JOURNAL: self._final_journal().model_dump_json(indent=1).encode()}
            self._write(journal)
            self._confirm({name: len(text) for name, text in (self._cards | journal).items()})
        return self._result(dry_run=False)

    def _check(self) -> None:
        if not self._address.strip():
            raise UsageError("The destination is empty. Name a folder or a URL.")
        counts = Counter(folder_of(file.name) for file in self._files)
        counts[""] += len((CARD, CROISSANT, JOURNAL))
        ((folder, count),) = counts.most_common(1)
        if scheme_of(self._address) == "hf" and count >= _MOST_FILES_IN_A_HUB_FOLDER:
            raise SeqassetsError(
                f'{self._version.asset} has {count:,} files in the folder "{folder}/", and the Hub '
                f"takes under {_MOST_FILES_IN_A_HUB_FOLDER:,}. Have its stage use subfolders."
            )
        if clashing := {CROISSANT, JOURNAL} & {file.name for file in self._files}:
            raise SeqassetsError(
                f"{self._version.asset} has a file {min(clashing)}, and so does a push. Have the "
                "stage give it another name."
            )

    def _cards_for(self, places: Mapping[str, str]) -> dict[str, bytes]:
        """The card comes last. `places` has the files that do not yet lie under their names."""
        contents = self._contents.moved(places)
        described = self._version, contents, self._provenance, self._card_settings
        return {
            CROISSANT: write_croissant(*described).encode(),
            CARD: write_card(*described, self._summary).encode(),
        }

    def _changed_cards(self) -> dict[str, bytes]:
        cards = self._cards.items()
        return {n: text for n, text in cards if not self._there.has(n, entry_of(n, text).content)}

    def _opening_journal(self, interim: Mapping[str, bytes]) -> Journal:
        entries = [entry for entries in self._there.ours.values() for entry in entries]
        entries += [entry_of(*card) for card in (*interim.items(), *self._cards.items())]
        for file in self._due:
            names = {file.name, self._staged.get(file.name, file.name)}
            entries += [Entry(name=name, content=file.content) for name in sorted(names)]
        return Journal(asset=self._version.asset, entries=list(dict.fromkeys(entries)))

    def _final_journal(self) -> Journal:
        entries = [
            Entry(name=f.name, content=f.content, size=self._sizes[f.name]) for f in self._files
        ]
        entries += [entry_of(*card) for card in self._cards.items()]
        return Journal(asset=self._version.asset, entries=entries)

    def _send_data(self) -> None:
        to_make = []
        for file in self._due:
            if name := self._there.name_of(file.content):
                self._destination.copy(name, self._staged.get(file.name, file.name))
                self._sizes[file.name] = self._there.sizes[name]
            else:
                to_make.append(file)
        self._make_and_send(to_make)

    def _make_and_send(self, files: Sequence[DataFile]) -> None:
        count, total = min(core_count(), _MOST_THREADS), sum(file.stored_size for file in files)
        drafts = [self._scratch / str(number) for number in range(len(files))]
        with (
            ThreadPoolExecutor(count) as threads,
            self._reporter.progress(f"Pushing {self._version.asset}", total, "bytes") as update,
        ):
            started = (threads.submit(f.make, d).result for f, d in zip(files, drafts, strict=True))
            done = 0
            for file, draft, made in zip(files, drafts, in_order(started, count), strict=True):
                name = self._staged.get(file.name, file.name)
                self._sizes[file.name] = made.stat().st_size
                # A push that was killed may have sent it.
                if self._there.sizes.get(name) != self._sizes[file.name]:
                    self._destination.put(name, made)
                    self._sent.append(file.name)
                draft.unlink(missing_ok=True)
                update(done := done + file.stored_size)

    def _confirm(self, sizes: Mapping[str, int]) -> None:
        """Check that files arrived whole. The Hub, for one, drops any that a .gitignore names."""
        if not sizes:
            return
        self._destination.finish()
        found = self._destination.sizes(sorted(set(map(folder_of, sizes))))
        if lost := [name for name, size in sizes.items() if found.get(name) != size]:
            more = f" and {len(lost) - 1:,} more" if lost[1:] else ""
            raise SeqassetsError(
                f"{lost[0]}{more} did not arrive whole in {self._address}. Push again; on the Hub, "
                "first see that the repository's .gitignore does not name the file."
            )

    def _write(self, files: Mapping[str, bytes]) -> None:
        for name, content in files.items():
            (self._scratch / "small").write_bytes(content)
            self._destination.put(name, self._scratch / "small")

    def _result(self, *, dry_run: bool) -> dict[str, Any]:
        sent = set(self._sent)
        return {
            "asset": self._version.asset,
            "version": self._version.id,
            "destination": self._address,
            "dry_run": dry_run,
            "sent": [*self._sent, *self._changed_cards()],
            "kept": [file.name for file in self._files if file.name not in sent],
            "removed": self._unneeded,
        }
