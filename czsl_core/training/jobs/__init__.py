"""Training in a background process, for the app."""
