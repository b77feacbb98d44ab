"""Iterated contextual pixel classification (Loog and van Ginneken, 2002): supervised segmentation."""

from mrfjax.icpc.model import Model, fit
from mrfjax.icpc.prediction import Prediction, predict, visiting_order
from mrfjax.icpc.recipe import Recipe, paper

__all__ = ["Model", "Prediction", "Recipe", "fit", "paper", "predict", "visiting_order"]
