"""Logs that are not JSON."""
