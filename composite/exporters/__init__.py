"""Export of a model to files that work without this package."""
