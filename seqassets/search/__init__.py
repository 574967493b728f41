"""Finding the rows of an asset that are nearest to a query. Start with `nearest`."""
