"""Running a model over rasters: engines, scheduling and resuming."""
