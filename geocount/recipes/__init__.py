"""The recipes of the published experiments, as TOML files."""
