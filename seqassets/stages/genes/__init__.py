"""The `rank_genes` stage, which turns a cell's counts into Geneformer's tokens."""
