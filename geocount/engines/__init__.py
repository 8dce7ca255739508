"""Pixels in, detections out. Nothing here knows of maps or files of imagery."""
