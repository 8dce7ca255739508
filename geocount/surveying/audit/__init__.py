"""Random plots, their corrections, and the count's error bar."""
