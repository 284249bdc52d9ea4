"""From embeddings to pair scores: the scorer, the open-world filters and their thresholds."""
