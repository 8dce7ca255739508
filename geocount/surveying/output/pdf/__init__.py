"""report.pdf: a summary, and map sheets for the crews."""
