"""The three ways in which `pack` makes rows of one length."""
