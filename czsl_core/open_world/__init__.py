"""Making an open world usable: filters, their thresholds, and the choice of vocabulary."""
