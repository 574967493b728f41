pipelines:
  chats:
    source:
      # Synthetic conversations, made by seeded code. Point this at your own JSON Lines or Parquet,
      # with `messages` of role and content, or ShareGPT's `conversations`.
      path: data/synthetic_chats.jsonl
      # Small, so that the sample has several shards. Leave it out for real data (100_000).
      shard_rows: 100
    stages:
      # The ids are the chat template's, and only the assistant's turns are labelled.
      labelled:
        use: prompt
        tokenizer: HuggingFaceTB/SmolLM2-135M-Instruct
        template: chat
        # SmolLM2's own template has no place for tools. Leave this out to use your model's own.
        chat_template: data/chat_with_tools.jinja
        labels: true
        # Or last, to learn from only the last answer of each conversation.
        label_turns: all
        # A longer conversation loses its oldest exchanges, and keeps its system message.
        max_length: 256
        truncation: turns
        # The build warns if a larger share of the rows is cut (0.05 by default).
        checks: {max_truncated: 0.15}
      packed:
        use: pack
        mode: best_fit
        length: 512
  preferences:
    source:
      # Rows of prompt, chosen and rejected, as messages or as text.
      path: data/synthetic_preferences.jsonl
    stages:
      pairs:
        use: preference
        tokenizer: HuggingFaceTB/SmolLM2-135M-Instruct
        max_length: 256
        truncation: turns
