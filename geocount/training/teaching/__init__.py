"""Teaching a general model from a few checked patches, in seconds."""
