"""Geneformer's dictionaries: finding them, reading them safely, and which genes they are for."""

import pickle
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqassets.stage_api import SeqassetsError, StoredTokenizer, digest, list_files

_TOKENS, _MEDIANS = "token_dictionary", "gene_median_dictionary"
_ALIASES, _SYMBOLS = "ensembl_mapping_dict", "gene_name_id_dict"
_VERSIONED_ID = re.compile(r"(ENS[A-Z]+[0-9]+)\.[0-9]+")

# Human lists have a few odd names too, such as those of a virus or a reporter gene.
_MIN_SHARE = 0.05
# Ensembl puts three letters for the species after ENS, and none for humans. SAS is SARS-CoV-2.
_OTHER_ID = re.compile(r"ENS(?!SAS)[A-Z]{3}G[0-9]{11}")
# These stay when a mouse's symbols are put in capitals.
_ONLY_IN_MICE = re.compile(r"\w+\d\dRIK$|GM\d{3,}$|H2-[A-Z]|TRP53")
_HUMAN_IN_LOWER_CASE = re.compile(r"C[0-9XY]+orf|ENSG[0-9]", re.IGNORECASE)


@dataclass(frozen=True)
class ModelVersion:
    name: str
    corpus: str
    hub_folder: str
    dictionaries: tuple[str, ...]
    vocab_size: int
    max_length: int
    id_type: str
    around: tuple[str, ...]
    """The tokens before and after a cell's genes, if there are any."""

    @property
    def files(self) -> list[str]:
        return [f"{name}_{self.corpus}.pkl" for name in self.dictionaries]

    def select(self, names: Sequence[str]) -> list[str]:
        """Each file where the hub has it, or else the copy that lies least deep."""

        def distance(path: PurePosixPath) -> tuple[bool, int, PurePosixPath]:
            return str(path.parent) != self.hub_folder, len(path.parts), path

        paths = sorted(map(PurePosixPath, names), key=distance, reverse=True)
        nearest = {path.name: str(path) for path in paths}
        return [nearest[file] for file in self.files if file in nearest]


MODEL_VERSIONS = {
    "V1": ModelVersion(
        name="V1",
        corpus="gc30M",
        hub_folder="geneformer/gene_dictionaries_30m",
        # V1's mapping knows no symbols, so they come from a dictionary of their own.
        dictionaries=(_TOKENS, _MEDIANS, _ALIASES, _SYMBOLS),
        vocab_size=25_426,
        max_length=2048,
        id_type="int16",
        around=(),
    ),
    "V2": ModelVersion(
        name="V2",
        corpus="gc104M",
        hub_folder="geneformer",
        dictionaries=(_TOKENS, _MEDIANS, _ALIASES),
        vocab_size=20_275,
        max_length=4096,
        id_type="int32",
        around=("<cls>", "<eos>"),
    ),
}


class Dictionaries:
    """One model version's dictionaries."""

    def __init__(self, folder: Path, version: ModelVersion) -> None:
        self._version = version
        paths = dict(zip(version.dictionaries, self._paths(folder), strict=True))
        found = {name: self._read(path) for name, path in paths.items()}
        self.tokens: dict[str, int] = self._checked_tokens(found[_TOKENS], paths[_TOKENS])
        genes = {name: token for name, token in self.tokens.items() if not name.startswith("<")}
        self.medians = np.ones(version.vocab_size)
        """By token."""
        for gene, token in genes.items():
            median = found[_MEDIANS].get(gene)
            if not (isinstance(median, int | float) and 0 < median < np.inf):
                raise self._wrong(
                    paths[_MEDIANS], f"has no median for {gene}, a {version.name} gene"
                )
            self.medians[token] = median
        aliases = {**found.get(_SYMBOLS, {}), **found[_ALIASES]}
        self._symbols = _symbols_of(aliases)
        self._token_of = {
            str(alias).upper(): genes[gene] for alias, gene in aliases.items() if gene in genes
        }
        if unmapped := genes.keys() - self._token_of.keys():
            raise self._wrong(paths[_ALIASES], f"lacks {min(unmapped)}, a {version.name} gene")

    def tokens_of(self, genes: Sequence[str]) -> NDArray[np.int16]:
        """For each id or symbol its token, or -1."""
        names = (gene.strip().upper() for gene in genes)
        bare = (match[1] if (match := _VERSIONED_ID.fullmatch(name)) else name for name in names)
        return np.array([self._token_of.get(name, -1) for name in bare], np.int16)

    def tokenizer(self) -> StoredTokenizer:
        """What turns tokens back into Ensembl ids."""
        from tokenizers import Tokenizer, models

        around = [self.tokens[name] for name in self._version.around]
        return StoredTokenizer(
            name=f"geneformer-{self._version.name}:{digest(sorted(self.tokens.items()))[:16]}",
            definition=Tokenizer(models.WordLevel(self.tokens, "<pad>")).to_str(),
            encodes=False,
            vocab_size=len(self.tokens),
            pad_id=self.tokens["<pad>"],
            eos_id=self.tokens.get("<eos>"),
            prefix=around[:1],
            suffix=around[1:],
            max_length=self._version.max_length,
            display_names=self._symbols,
        )

    def _paths(self, folder: Path) -> list[Path]:
        if not folder.is_dir():
            raise self._wrong(folder, "is a file, not the folder of the dictionaries")
        names = list_files(folder)
        paths = [folder / name for name in self._version.select(names)]
        if missing := sorted(set(self._version.files) - {path.name for path in paths}):
            cause = f"lacks the {self._version.name} dictionaries {', '.join(missing)}"
            for other in MODEL_VERSIONS.values():
                if len(other.select(names)) == len(other.files):
                    cause += f". It has those of {other.name}"
            raise self._wrong(folder, cause)
        return paths

    def _read(self, path: Path) -> dict[Any, Any]:
        with path.open("rb") as file:
            if file.peek().startswith(b"version https://git-lfs"):
                raise SeqassetsError(
                    f"{path} is a Git LFS pointer, not the data. Run: git lfs pull"
                )
            try:
                content = _PlainUnpickler(file).load()
            # A broken pickle can raise nearly anything.
            except Exception as error:
                raise self._wrong(path, f"is not a pickle of plain values: {error}") from error
        if not isinstance(content, dict):
            raise self._wrong(path, f"holds a {type(content).__name__}, not a dictionary")
        return content

    def _checked_tokens(self, tokens: dict[Any, Any], path: Path) -> dict[str, int]:
        version = self._version
        if len(tokens) != version.vocab_size:
            cause = f"has {len(tokens):,} tokens, but {version.name} has {version.vocab_size:,}"
            raise self._wrong(path, cause)
        numbers = {n for name, n in tokens.items() if isinstance(name, str) and isinstance(n, int)}
        if numbers != set(range(len(tokens))) or not tokens.keys() >= {"<pad>", *version.around}:
            raise self._wrong(path, f"does not number {version.name}'s tokens from 0")
        return tokens

    def _wrong(self, path: Path, cause: str) -> SeqassetsError:
        return SeqassetsError(f"{path} {cause}. Check dictionaries: and model_version:.")


class _PlainUnpickler(pickle.Unpickler):
    """Reads numpy's scalars as Python numbers, and lets a pickle call nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("numpy", "dtype"):
            return _NumberType
        if module in ("numpy.core.multiarray", "numpy._core.multiarray") and name == "scalar":
            return lambda kind, data: np.frombuffer(data, kind.order + kind.code).item()
        raise pickle.UnpicklingError(f"it names {module}.{name}, which could run code")


class _NumberType:
    """Stands in for `numpy.dtype`, which trusts whatever state a pickle gives it."""

    def __init__(self, code: str, *options: bool) -> None:
        if not re.fullmatch(r"[iuf][1248]", code):
            raise pickle.UnpicklingError(f"it holds a numpy value of type {code}")
        self.code = code

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.order = ">" if state[1] == ">" else "<"


def _symbols_of(aliases: dict[Any, Any]) -> dict[str, str]:
    """By Ensembl id, the gene's symbol. Of several, nothing says which is the current one."""
    symbols: dict[str, str] = {}
    with_several = set()
    for alias, gene in zip(map(str, aliases), map(str, aliases.values()), strict=True):
        if alias[:4] != "ENSG":
            first = symbols.setdefault(gene, alias)
            if first is not alias and first.upper() != alias.upper():
                with_several.add(gene)
    return {gene: symbol for gene, symbol in symbols.items() if gene not in with_several}


def names_of_other_species(names: Sequence[str], tokens: NDArray[np.int16]) -> list[str]:
    """Other species' ids, and symbols that have a token only because case is ignored.

    Human symbols are in capitals, unlike those of mice and rats (Actb) or of fish (actb). The
    result is empty unless such names are a twentieth of the list.
    """
    found = [
        name
        for name, token in zip(map(str.strip, names), tokens.tolist(), strict=True)
        if _OTHER_ID.match(name.rpartition("_")[2])
        or _ONLY_IN_MICE.match(name)
        or (token >= 0 and name != name.upper() and not _HUMAN_IN_LOWER_CASE.match(name))
    ]
    return found if len(found) >= _MIN_SHARE * len(names) else []
