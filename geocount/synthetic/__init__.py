"""Rendered plantations with known truth."""
