"""Stages that make one asset of the rows of several."""
