pipelines:
  prompts:
    source:
      # Synthetic instructions, made by seeded code. Point this at your own JSON or JSON Lines.
      path: data/synthetic_instructions.jsonl
      # Small, so that the sample has several shards. Leave it out for real data (100_000).
      shard_rows: 100
    stages:
      # For inference: the samples of MLPerf's GPT-J benchmark, for seqassets.loaders.SampleLibrary.
      # The benchmark names EleutherAI/gpt-j-6B, whose vocabulary extends GPT-2's.
      samples:
        use: prompt
        tokenizer: distilbert/distilgpt2
        template: mlperf
      # For tuning: the answer follows the prompt, and only its tokens are labelled.
      labelled:
        use: prompt
        input: raw
        tokenizer: distilbert/distilgpt2
        # Or chat, or text of your own, such as "Q: {instruction}\n{input}\nA:".
        template: alpaca
        # If your columns have other names: fields: {input: context, output: response}
        labels: true
        max_length: 128
        # A longer row loses the end of its input, and keeps "### Response:" and its answer.
        # Without this line it is set aside, which suits an input that is the question itself.
        truncation: input
        # The build warns if a larger share of the rows is cut (0.05 by default).
        checks: {max_truncated: 0.15}
      packed:
        use: pack
        mode: best_fit
        length: 256
