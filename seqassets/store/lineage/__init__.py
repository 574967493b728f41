"""Where each row came from. A `ledger` records one step, and `lineage` follows them back."""
