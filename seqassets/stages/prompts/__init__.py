"""The parts of the `prompt` stage."""
