"""Unsupervised segmentation of one image, on the host: find the foreground, check the input, run EM."""

from mrfjax.segmentation.checks import MAX_CHANNELS, MAX_CLASSES, MAX_COSTS
from mrfjax.segmentation.pipeline import segment
from mrfjax.segmentation.result import Segmentation

__all__ = ["MAX_CHANNELS", "MAX_CLASSES", "MAX_COSTS", "Segmentation", "segment"]
