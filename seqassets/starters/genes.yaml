pipelines:
  genes:
    source:
      # Synthetic tokenised cells, made by seeded code. For the real corpus, name its folder:
      # genecorpus_30M_2048.dataset. It is read where it lies, and nothing is written there.
      # For your own counts, name data/*.h5ad, and switch on the three stages below.
      path: data/synthetic_cells.arrow
      # Small, so that the sample has several shards. Leave it out for real data (100_000).
      shard_rows: 400
    stages:
      # scanpy's figures for each cell, and the cells that look sound by them.
      # qc:
      #   use: cell_qc
      # sound:
      #   use: filter
      #   where: n_genes_by_counts >= 200 and pct_counts_mt < 10
      # Counts to Geneformer's tokens. The files need: pip install ".[cells]"
      # tokens:
      #   use: rank_genes
      #   model_version: V2
      # The same rows as shuffle(seed=42) in Hugging Face datasets. A size is a number of rows,
      # a share such as 0.1, or rest.
      subset:
        use: shuffle
        seed: 42
        splits: {train: 1_000, test: 200}
      # train.pkl and test.pkl, for the example_lengths_file of Geneformer's trainer.
      lengths:
        use: lengths
