"""Measurements that the docs quote. Each module's docstring gives its command."""
