"""From embeddings to predictions: the candidates, the score and its terms, and confidence."""
