"""Labelled scenes, their splits, and the crops that are sampled from them."""
