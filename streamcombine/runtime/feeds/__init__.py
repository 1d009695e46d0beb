"""Feeds: one task for each source or split, which reads it into blocks."""
