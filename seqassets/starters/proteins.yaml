pipelines:
  proteins:
    source:
      # Synthetic proteins, made by seeded code. Point this at your own files: data/*.fasta.gz
      path: data/synthetic_proteins.fasta
    stages:
      # Proteins that are 30% identical over 80% of their length get the same cluster.
      # This needs the program MMseqs2: sudo apt install mmseqs2
      families:
        use: near_dedupe
        column: sequence
        measure: identity
        threshold: 0.3
        coverage: 0.8
        action: mark
      # A cluster is never cut, so no test protein has such a relative in train.
      splits:
        use: split
        group_by: cluster
        method: balanced
        splits: {train: 0.8, test: 0.2}
      # Set no max_length: embed reads a long protein whole, in overlapping windows.
      tokens:
        use: tokenize
        column: sequence
        tokenizer: facebook/esm2_t6_8M_UR50D
      # This is the smallest ESM-2. For real use, write facebook/esm2_t33_650M_UR50D here and above.
      embeddings:
        use: embed
        model: facebook/esm2_t6_8M_UR50D
        # The mean of the residues. With none, a row gets a vector for each token.
        pooling: residues
