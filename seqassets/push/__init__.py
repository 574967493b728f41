"""Sending a version to a folder, a bucket or the Hub, with a card that tells its lineage.

Start at `push.py`, which holds the order of the steps.
"""
