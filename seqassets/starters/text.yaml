pipelines:
  text:
    source:
      # Synthetic restaurant descriptions, made by seeded code, as lines of source||text.
      # For the real E2E corpus, name its src1_train.txt and src1_valid.txt.
      path:
        train: data/synthetic_restaurants_train.txt
        valid: data/synthetic_restaurants_valid.txt
      format: e2e
      # Small, so that the sample has several shards. Leave it out for real data (100_000).
      shard_rows: 400
    stages:
      words:
        use: split_words
        column: text
        # The sample has spaces around its punctuation. Remove this line to split with spaCy, as
        # Diffusion-LM does; it comes with: pip install ".[text]"
        splitter: whitespace
      # Fitted on train alone. Rarer words become UNK.
      vocab:
        use: vocab
        min_count: 11
      tokens:
        use: encode_words
        vocab: vocab
      # mode: pad keeps one text to a row, and best_fit puts several whole ones in each.
      blocks:
        use: pack
        mode: block
        length: 64
      # Batches: seqassets.loaders.diffusion_batches(blocks, table, "train", batch_size=64)
      table:
        use: token_table
        vocab: vocab
        init: random
        dim: 16
        seed: 102
