"""Sending a model or the app elsewhere."""
