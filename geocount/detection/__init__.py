"""From rasters to counted trees."""
