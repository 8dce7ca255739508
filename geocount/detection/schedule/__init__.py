"""Cutting a search into chunks, running them on dask, and resuming."""
