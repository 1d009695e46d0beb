"""Turning users' functions into code that runs without Python."""
