"""Plumbing: the device, processes, progress, caches and atomic files."""
