"""Photos, datasets in every form they come in, splits and word lists. Needs no model."""
