"""Giving a text the vector that it would have as a row: by the recorded `tokenize` and `embed`."""

import json
import re
import tempfile
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import pyarrow as pa
from numpy.typing import NDArray

from seqassets.columns.vectors import matrix_of
from seqassets.engine.error_context import error_context
from seqassets.engine.planning.recipes import local_resource
from seqassets.errors import SeqassetsError, UsageError
from seqassets.graph.stage_classes import resolve_use
from seqassets.paths import expand_home
from seqassets.stage_api.context import Context, bind
from seqassets.stage_api.output import Output
from seqassets.stage_api.resources import HubResource, LocalResource, Resource
from seqassets.stage_api.setting_types import asset_references
from seqassets.stage_api.stage import Stage
from seqassets.stage_api.task import Task
from seqassets.store.hashing import digest
from seqassets.store.layout import Store
from seqassets.store.records import Span, Version
from seqassets.store.shards.keyed_rows import KeyedRows
from seqassets.store.shards.parts import PartFile
from seqassets.store.shards.rows import Rows
from seqassets.store.shards.writer import PartWriter, publish_shard
from seqassets.store.snapshot import Snapshot
from seqassets.store.versions import Versions

_PROMPTS_FILE = "config_sentence_transformers.json"
# Some models want a prefix that only their cards state. These are by the prefix of a document.
_QUERY_PROMPTS = {"passage: ": "query: ", "search_document: ": "search_query: "}
# And these are by the model's name.
_NAMED_PROMPTS = {
    r"(?<![a-z\d])e5[-_](small|base|large)(?!.*instruct)": "query: ",
    r"nomic-embed-text": "search_query: ",
}
_BY_VECTOR = "Search with a vector or a row instead."


def vectors_of(
    texts: Sequence[str], snapshot: Snapshot, column: str, folder: Path | None, prompt: str | None
) -> NDArray[Any]:
    """`prompt` goes before each text, in place of the one that the model wants for a query."""
    if not snapshot.version:
        raise UsageError(f"{snapshot.asset} is only partly built. {_BY_VECTOR}")
    embeds = (v for v in _with_ancestors(snapshot.store, snapshot.version) if _made(v, column))
    if not (embed := next(embeds, None)):
        raise UsageError(
            f'No embed stage made "{column}" of {snapshot.asset}, so no model is known for a text. '
            + _BY_VECTOR
        )
    with error_context(embed.asset):
        return _encoder(snapshot.store, embed.asset, embed.id, folder, prompt).encode(texts)


def _made(version: Version, column: str) -> bool:
    return version.recipe.use == "embed" and version.settings.get("output", "embedding") == column


def _with_ancestors(store: Store, version: Version) -> Iterator[Version]:
    """The nearest first, and those whose rows it takes before those that it looks rows up in."""
    yield version
    for asset in sorted(version.input_versions, key=lambda asset: asset != version.input):
        if earlier := Versions(store, asset).get(version.input_versions[asset]):
            yield from _with_ancestors(store, earlier)


class _Encoder:
    """The two stages, which keep their tokenizer and model loaded. They write to no real store."""

    def __init__(
        self, store: Store, asset: str, version: str, folder: Path | None, prompt: str | None
    ) -> None:
        self._store, self._folder = store, folder
        self._own_folder = tempfile.TemporaryDirectory()
        self._own_store = _new_store(self._own_folder.name)
        embed = Versions(store, asset).require(version)
        if embed.recipe.code != resolve_use("embed", Path.cwd()).code:
            raise SeqassetsError(
                "Another release made these vectors, and may have read a text in another way. "
                "Run seqassets build, which copies the sound ones, and search the new version."
            )
        stage = self._stage("embed", embed.settings)
        model = self._resource(embed, stage, "model")
        if model.identity != embed.recipe.resources["model"]:
            raise _has_changed(embed, "model")
        earlier = (v for v in _with_ancestors(store, embed) if v.recipe.use == "tokenize")
        tokens = next(earlier, None)
        prefix = tokens.settings.get("prefix", "") if tokens else ""
        prefix = prefix if isinstance(prefix, str) else prefix[0]
        self._prompt = (
            _query_prompt(self._bound(stage, model=model), prefix) if prompt is None else prompt
        )
        own = {} if self._prompt is None else {"prompt": self._prompt}
        self._embed = self._bound(self._stage("embed", embed.settings | own), model=model)
        self._output = embed.settings["output"]
        if tokens:
            # A query's own prompt takes the place of the rows' prefix.
            of_query = {"column": "text", "prefix": prefix if self._prompt is None else ""}
            stage = self._stage("tokenize", tokens.settings | of_query)
            tokenizer = self._resource(tokens, stage, "tokenizer")
            if tokenizer.identity != tokens.recipe.resources["tokenizer"]:
                raise _has_changed(tokens, "tokenizer")
        else:
            stage = self._stage(
                "tokenize", {"column": "text", "tokenizer": embed.settings["model"]}
            )
            tokenizer = model
        self._tokenize = self._bound(stage, tokenizer=tokenizer)
        self._tokenize.prepare()
        self._embed.prepare()

    def encode(self, texts: Sequence[str]) -> NDArray[Any]:
        # A text that starts with the prompt does not get it twice, unless that is a plain word.
        own = "" if not self._prompt or self._prompt.strip().isalnum() else self._prompt
        rows = pa.record_batch({"text": [text.removeprefix(own) for text in texts]})
        with tempfile.TemporaryDirectory() as folder:
            store = _new_store(folder)
            with store.scratch() as scratch:
                writer = PartWriter("train", rows.schema, scratch)
                writer.write(rows)
                file = _stored(store, scratch, "text", parts=[writer.finish()])
            for stage in (self._tokenize, self._embed):
                file = _built(stage, file)
            return matrix_of(file.table([self._output])[self._output]).copy()

    def _stage(self, use: str, settings: dict[str, Any]) -> Stage:
        if settings.get("trust_remote_code") and not self._folder:
            raise UsageError(
                "The model runs code of its own, which only a project file can allow. Open that "
                f"and not the bare store. {_BY_VECTOR}"
            )
        return resolve_use(use, Path.cwd()).kind.model_validate(settings | {"drop": []})

    def _bound(self, stage: Stage, **resources: Resource) -> Stage:
        return bind(stage, Context(self._own_store, resources, {}))

    def _resource(self, version: Version, stage: Stage, setting: str) -> Resource:
        """What the setting named when the version was built. Of a folder, what it holds today."""
        identity, name = version.recipe.resources[setting], getattr(stage, setting)
        if identity.startswith("asset:"):
            (asset,) = version.input_versions.keys() - {version.input}
            versions, reference = Versions(self._store, asset), asset_references(stage)[setting]
            made = versions.require(version.input_versions[asset])
            return LocalResource(identity, versions.checked_path(made, reference.file or ""))
        if identity.startswith(f"{name}@"):
            return HubResource(name, identity.rpartition("@")[2], self._store.local_cache("hub"))
        if not (path := (self._folder or Path.cwd()) / expand_home(name)).exists():
            raise SeqassetsError(f"Its {setting}, {path}, does not exist. {_BY_VECTOR}")
        return local_resource(self._store, stage, setting, path)


_encoder = lru_cache(maxsize=1)(_Encoder)


def _has_changed(version: Version, setting: str) -> SeqassetsError:
    return SeqassetsError(
        f"The {setting} {version.settings[setting]} has changed since {version.asset} was built, "
        "so a text's vector would not fit the stored ones. Restore it, or run seqassets build."
    )


def _query_prompt(embed: Any, prefix: str) -> str | None:
    """What the model wants before a query. With None, a query gets what the rows got."""
    folder = embed.locate(
        "model", lambda names: [n for n in names if n.endswith((_PROMPTS_FILE, "config.json"))]
    )
    file = folder / (embed.subfolder or "") / _PROMPTS_FILE
    stated = (json.loads(file.read_bytes()).get("prompts") or {}) if file.exists() else {}
    for_documents = [stated.get(name) for name in ("document", "passage", "corpus")]
    of_rows = embed.prompt or prefix
    if of_rows and of_rows not in (*for_documents, *_QUERY_PROMPTS):
        # The rows have the prompt of another task, such as clustering, and so must a query.
        return None
    named = (p for pattern, p in _NAMED_PROMPTS.items() if re.search(pattern, embed.model.lower()))
    return stated.get("query") or _QUERY_PROMPTS.get(of_rows) or next(named, None)


def _new_store(folder: str) -> Store:
    store = Store(Path(folder).resolve())
    store.create()
    return store


def _built(stage: Stage, file: PartFile) -> PartFile:
    """What a stage makes of one part, in that part's store."""
    store = file.store
    task = Task([Rows(Span(asset="query/text", split="train", first=0, stop=1), [file])])
    task.previous = KeyedRows.of_version(store, None)
    with store.scratch() as scratch:
        out = Output(scratch, task.inputs, 0, [], may_share=False)
        stage.build(task, out)
        facts = out._finish(holds_rows=True)
        if reasons := ", ".join(facts["set_aside"]):
            raise UsageError(
                f"A query would be set aside as {reasons}, if it were a row. Change it."
            )
        return _stored(store, scratch, type(stage).__name__, **facts)


def _stored(store: Store, scratch: Path, name: str, **facts: Any) -> PartFile:
    return PartFile(store, publish_shard(store, scratch, digest(name), **facts).parts[0])
