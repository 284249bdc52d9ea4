"""Compositional zero-shot recognition."""
