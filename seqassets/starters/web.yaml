pipelines:
  # The questions that a model will be tested on, and so must not be trained on.
  benchmark:
    source:
      path: data/synthetic_benchmark.jsonl
  # FineWeb's recipe. It needs: pip install ".[crawl,language]"
  web:
    source:
      # Synthetic pages, made by seeded code. Point this at your own files: crawl/*.warc.gz
      path: data/synthetic_crawl.warc.gz
      # Small, so that the sample has several shards. For a real crawl, remove it.
      shard_rows: 150
    # `seqassets report` shows what each stage set aside, and why.
    stages:
      # A list may have millions of domains. There are also urls:, words: and subwords:.
      allowed:
        use: url_filter
        column: url
        domains: data/blocked_domains.txt
      # The main text of each page, without its menus, takes the place of the HTML.
      pages:
        use: extract
        column: html
      # E-mail addresses and public IP addresses get fixed replacements. FineWeb does this last.
      # Here it is early, so that no later asset holds an address.
      masked:
        use: mask
        column: text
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
        threshold: 0.75
      # FineWeb ends there. Here a page goes if it holds more than half of a question.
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
