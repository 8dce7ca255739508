"""The planting pattern: rows and gaps."""
