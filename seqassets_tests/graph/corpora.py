"""A project of three pipelines: two corpora that share a trained tokenizer, and their mix."""

import random

PROJECT = """
pipelines:
  web:
    source: {path: web/*.jsonl, deps: [crawl/pages]}
    stages:
      titled: {use: derive, columns: {text: "title || chr(10) || body"}}
      vocab:  {use: train_tokenizer, column: text, model: bpe, vocab_size: 300}
      tokens: {use: tokenize, column: text, tokenizer: {asset: vocab}}
  books:
    source: {path: books/*.txt, unit: paragraph}
    stages:
      tokens: {use: tokenize, column: text, tokenizer: {asset: web/vocab}}
  blend:
    stages:
      mixed:  {use: mix, inputs: {web/tokens: 0.7, books/tokens: 0.3}, by: tokens, shard_rows: 40}
      blocks: {use: pack, length: 256}
"""


def sentences(seed, count):
    rng = random.Random(seed)
    words = ["the", "of", "sequence", "river", "stone", "model", "quiet", "learns", "under"]
    return [" ".join(rng.choices(words, k=rng.randint(8, 20))) for _ in range(count)]


def write_pages(lab, number, seed):
    pages = [{"title": f"Page {n}", "body": text} for n, text in enumerate(sentences(seed, 40))]
    lab.write_rows(f"web/{number}.jsonl", pages)


def write_book(lab, number, seed):
    lab.write(f"books/{number}.txt", "\n\n".join(sentences(f"book {seed}", 20)))


def write_corpora(lab):
    for number in range(2):
        write_pages(lab, number, number)
    for number in range(3):
        write_book(lab, number, number)
    lab.file.write_text(PROJECT)
    return lab
