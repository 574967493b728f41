"""The `embed` stage, which runs molecules, text or cells through a model."""
