"""Matching points to labels, and the metrics that follow."""
