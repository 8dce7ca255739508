"""Choosing patches for a user to check, and the file in which they do it."""
