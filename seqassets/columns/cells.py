"""The columns in which a row holds one cell's counts.

Files differ in their genes, so a row names its file's list of gene ids, which the store keeps once.
"""

GENE_LIST = "gene_list"
"""The key of the list, for `load_name_list`."""
GENE_POSITIONS = "gene_positions"
"""Where in that list each gene with a value other than zero stands: from 0, rising, each once."""
GENE_COUNTS = "gene_counts"
COUNT_COLUMNS = (GENE_LIST, GENE_POSITIONS, GENE_COUNTS)

SYMBOL_LIST = "symbol_list"
"""The key of the list of the same genes' symbols. Where a file has none, it is `gene_list`."""
FILTER_PASS = "filter_pass"
"""Whether the cell passed quality control. Null or absent where its file does not say."""
