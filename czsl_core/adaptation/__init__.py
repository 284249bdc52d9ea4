"""Estimating from unlabelled photos which pairs occur. docs/adapting.md describes the method."""
