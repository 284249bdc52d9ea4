"""`czsl benchmark`: plan the runs, do those that are not done, and write the tables."""
