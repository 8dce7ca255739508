"""Label files of every kind, and the ground that they cover."""
