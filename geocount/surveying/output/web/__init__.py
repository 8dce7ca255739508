"""report.html: one offline page, with its map inside."""
