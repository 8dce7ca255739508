"""A survey's tables, layers and reports."""
