"""Diffusion-LM's word stages: `split_words`, `vocab`, `encode_words` and `token_table`."""
