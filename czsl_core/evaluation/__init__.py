"""Measuring a model on labelled photos, with a report and plots."""
