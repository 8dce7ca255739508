"""The published experiments, as recipes."""
