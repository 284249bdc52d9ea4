"""Training: the loop, the run's folder, and what is fitted on validation afterwards."""
