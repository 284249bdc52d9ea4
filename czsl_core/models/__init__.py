"""A trained model: its record, its checkpoint, its card, and finding it by name."""
