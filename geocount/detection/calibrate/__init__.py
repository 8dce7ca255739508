"""Settling each region's scale, model, threshold and verdict."""
