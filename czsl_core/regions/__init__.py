"""Detecting the objects in a photo, and predicting for each one."""
