"""Which of a file's features are genes, and what they are called."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqassets.errors import SeqassetsError
from seqassets.sources.formats.cells.tables import Table
from seqassets.sources.request import Request

_EXPRESSION = "Gene Expression"
# A missing value becomes one of these words when pandas or R turns its column into text.
# They must not pass for names: Geneformer knows NaN and NA as aliases of SCN11A and XK.
_MISSING = frozenset({"", "nan", "NaN", "NA", "<NA>", "None"})


class Genes(NamedTuple):
    ids: list[str]
    """A missing one is empty."""
    is_gene: NDArray[np.bool_]
    """False for antibodies, guides and peaks. An antibody called CD4 must not pass for the gene."""
    warnings: list[str]


def read_genes(var: Table, id_columns: Sequence[str], request: Request) -> Genes:
    """The ids are in `gene_column:`, or else in the first of `id_columns` that the file has."""
    file, chosen = request.file.name, request.file.settings.gene_column
    id_columns = [chosen] if chosen else id_columns
    column = next((name for name in id_columns if name in var.columns), None)
    if column is None:
        raise SeqassetsError(
            f'{file} has no gene attribute "{id_columns[0]}". It has: {", ".join(var.columns)}. '
            f"Set gene_column: in {request.place}."
        )
    ids = _texts(var, column)
    is_gene, warnings = _genes_among_features(var, len(ids), file)
    # Another attribute does not fill the gaps: an id may be left out on purpose, as for a gene
    # without a human orthologue.
    if not chosen and (missing := np.count_nonzero(is_gene & _is_empty(ids))):
        others = ", ".join(name for name in var.columns if name != column) or "no other"
        warnings.append(
            f'{file}: "{column}" is missing for {missing:,} of {is_gene.sum():,} genes, as after '
            "an outer join of samples, and rank_genes leaves such genes out. In "
            f"{request.place}, set gene_column: to an attribute that names them all (the file "
            f"has: {others}), or set gene_column: {column} to accept this."
        )
    return Genes(ids, is_gene, warnings)


def _genes_among_features(var: Table, count: int, file: str) -> tuple[NDArray[np.bool_], list[str]]:
    is_gene, warnings = np.ones(count, np.bool_), []
    for name in sorted(var.columns.keys() & {"feature_type", "feature_types"}):
        kinds = _texts(var, name)
        # CELLxGENE uses the same name for biotypes, such as protein_coding.
        if _EXPRESSION in kinds and (others := set(kinds) - {_EXPRESSION, ""}):
            # An outer join leaves the features of later samples without a type.
            untyped = _is_empty(kinds)
            is_gene &= (np.array(kinds) == _EXPRESSION) | untyped
            kept = f' Features with no "{name}" count as genes.' if untyped.any() else ""
            warnings.append(
                f"{file}: left out what is not a gene: {', '.join(sorted(others))}.{kept} "
                "To silence this, save the file with its genes only."
            )
    return is_gene, warnings


def _texts(var: Table, name: str) -> list[str]:
    return ["" if text.strip() in _MISSING else text for text in var.texts(name)]


def _is_empty(texts: Sequence[str]) -> NDArray[np.bool_]:
    return np.array([not text for text in texts], np.bool_)
