"""What a survey takes from its rasters."""
