"""Work on a folder of photos."""
