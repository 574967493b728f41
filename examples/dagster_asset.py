"""A Dagster asset of your own, downstream of `molecules/embeddings`.

seqassets init molecules
dagster dev -f path/to/dagster_asset.py
"""

import dagster as dg

import seqassets

PROJECT = "seqassets.yaml"

NEAREST = """
    select smiles, list_cosine_similarity(embedding, $vector) as cosine
    from molecules.embeddings
    order by cosine desc
    limit 5
"""


@dg.asset(deps=[dg.AssetKey(["molecules", "embeddings"])])
def typical_molecules(project: seqassets.ProjectResource) -> dg.MaterializeResult:
    """The five molecules that lie closest to the mean of all the vectors."""
    embeddings = project.asset("molecules/embeddings")
    batches = embeddings.loader(
        batch_size=256, shuffle=False, drop_last=False, columns=["embedding"]
    )
    total = sum(batch["embedding"].sum(dim=0) for batch in batches)
    nearest = project.sql(NEAREST, {"vector": total.tolist()})
    return dg.MaterializeResult(
        metadata={"smiles": nearest["smiles"].to_pylist(), "made from": embeddings.version}
    )


defs = dg.Definitions.merge(
    seqassets.definitions(PROJECT),
    dg.Definitions(
        assets=[typical_molecules], resources={"project": seqassets.ProjectResource(path=PROJECT)}
    ),
)
