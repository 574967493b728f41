"""Checks on a stage's input before it runs, and on a version before it is published."""
