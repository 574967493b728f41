"""The `prompt` stage. Start at `prompt.py`: a template gives `Examples`, and `Layout` their ids."""
