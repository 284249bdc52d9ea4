"""One reader for each form that a dataset comes in."""
