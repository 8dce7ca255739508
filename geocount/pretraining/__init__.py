"""Training the bundled model on rendered and real imagery together."""
