"""Labels and areas in, point layers out."""
