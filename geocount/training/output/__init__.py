"""The run folder, its layers and its report."""
