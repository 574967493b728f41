pipelines:
  molecules:
    source:
      # Synthetic SMILES, made by seeded code. Point this at your own files: data/*.csv.gz
      path: data/synthetic_molecules.csv
      # Small, so that the sample has several shards. Leave it out for real data (100_000).
      shard_rows: 250
    stages:
      # Each molecule's parent, without salts and solvents, and then one row for each parent.
      # The first of these needs: pip install ".[molecules]"
      # parents:
      #   use: standardize
      #   column: smiles
      # distinct:
      #   use: dedupe
      #   column: inchikey
      # That keeps the first row. If the rows have labels, which may disagree, use this instead:
      # distinct:
      #   use: aggregate
      #   by: inchikey
      #   columns: {smiles: first(smiles), label: "median(label::double)", copies: "count(*)"}
      filtered:
        use: filter
        column: smiles
        min_length: 6
        max_length: 89
      # all-MiniLM-L6-v2 is a stand-in: it is small and quick, and it knows no chemistry.
      # For real use, write entropy/roberta_zinc_480m as both the tokenizer and the model.
      tokens:
        use: tokenize
        column: smiles
        tokenizer: sentence-transformers/all-MiniLM-L6-v2
        max_length: 256
      embeddings:
        use: embed
        model: sentence-transformers/all-MiniLM-L6-v2
        pooling: mean
        # bfloat16 is faster where the hardware has it. Each shard is checked against float32.
        precision: float32
      # An honest split: no test molecule has a Tanimoto similarity of 0.6 or more to a training
      # one. A scaffold split does not promise that. This needs the extra `molecules` too.
      # groups: {use: near_dedupe, column: smiles, measure: tanimoto, threshold: 0.6, action: mark}
      # splits: {use: split, group_by: cluster, method: balanced, splits: {train: 0.8, test: 0.2}}
