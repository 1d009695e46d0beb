"""A run's arguments, checked once: one input, and the aggregations over it."""
