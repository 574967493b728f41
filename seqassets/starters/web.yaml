pipelines:
  # The questions that a model will be tested on, and so must not be trained on.
  benchmark:
    source:
      path: data/synthetic_benchmark.jsonl
  web:
    source:
      # Synthetic pages, made by seeded code. Point this at your own files: data/*.jsonl.gz
      path: data/synthetic_pages.jsonl
      # Small, so that the sample has several shards. For real pages, 10_000 keeps all cores busy.
      shard_rows: 150
    # `seqassets report` shows what each stage set aside, and why.
    stages:
      # This stage needs: pip install ".[language]"
      english:
        use: language
        column: text
        keep: [en]
        min_score: 0.65
      # FineWeb's chain of rules: gopher_repetition, gopher, c4 and fineweb.
      prose:
        use: quality
        column: text
      # Of pages that share this much of their runs of five words, the first stays.
      distinct:
        use: near_dedupe
        column: text
        threshold: 0.8
      # A page goes if it holds more than half of a question.
      clean:
        use: decontaminate
        column: text
        other: benchmark/raw
        other_column: question
      # distilgpt2 has GPT-2's tokenizer. Name that of your model.
      tokens:
        use: tokenize
        column: text
        tokenizer: distilbert/distilgpt2
        append_eos: true
        drop: [text]
      # The pages end to end, cut into rows of one length.
      blocks:
        use: pack
        mode: block
        length: 1024
