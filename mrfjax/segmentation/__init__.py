"""Segmenting an image with no training. `segment` is the host side of the pure `em/`."""
