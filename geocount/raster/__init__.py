"""Rasters as their producers wrote them, read in windows on a working grid."""
