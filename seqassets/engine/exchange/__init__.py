"""Running the exchange that stages and checks decide with. Start with `rounds.py`."""
