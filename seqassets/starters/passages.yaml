pipelines:
  books:
    source:
      # Synthetic travel diaries, made by seeded code. Point this at your own text files.
      path: data/books/*.txt
      unit: file
      # Each row gets the name of its file in this column.
      file_column: book
    stages:
      # Sizes are in tokens. Leave room for the special tokens and a prefix: this model reads 256.
      passages:
        use: chunk
        column: text
        tokenizer: sentence-transformers/all-MiniLM-L6-v2
        size: 200
        overlap: 20
      tokens:
        use: tokenize
        column: text
        tokenizer: sentence-transformers/all-MiniLM-L6-v2
        # A model such as intfloat/e5-small-v2 expects this before each passage.
        # prefix: "passage: "
      # Try: seqassets search books/vectors "a ship that sank" -k 3
      # Where a row is in its book: seqassets trace books/vectors --row 7
      vectors:
        use: embed
        model: sentence-transformers/all-MiniLM-L6-v2
