"""Stages that know chemistry, through RDKit."""
