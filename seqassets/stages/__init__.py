"""The built-in stages, in a folder for each field. `rows/filter.py` is a short one to start with.

A stage imports only `stage_api` and its own field's code, so any can be copied into a project
and changed. `use: split_words` is the class `SplitWords` in `<field>/split_words.py`.
"""

BUILT_IN = {
    "aggregate": "rows",
    "cell_qc": "genes",
    "classify": "embeddings",
    "concat": "merging",
    "decontaminate": "curation",
    "dedupe": "rows",
    "derive": "rows",
    "embed": "embeddings",
    "encode_words": "words",
    "exclude": "rows",
    "export": "exports",
    "extract": "crawl",
    "fasttext": "curation",
    "filter": "rows",
    "fingerprint": "molecules",
    "join": "rows",
    "language": "curation",
    "lengths": "exports",
    "midi_batches": "midi",
    "mix": "merging",
    "near_dedupe": "curation",
    "pack": "tokens",
    "parse_midi": "midi",
    "preference": "prompts",
    "prompt": "prompts",
    "quality": "curation",
    "rank_genes": "genes",
    "sample": "rows",
    "shuffle": "rows",
    "sort": "rows",
    "split": "rows",
    "split_words": "words",
    "standardize": "molecules",
    "token_table": "words",
    "tokenize": "tokens",
    "top": "rows",
    "train_tokenizer": "tokens",
    "url_filter": "crawl",
    "vocab": "words",
}
"""By the name that `use:` gives it, each stage's field."""
