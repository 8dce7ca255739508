"""Points as arrays: detections, neighbours and matching."""
