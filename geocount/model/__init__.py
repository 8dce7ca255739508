"""The model file, its card and the bundled weights."""
