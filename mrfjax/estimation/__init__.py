"""Estimating a model's parameters from an image."""

from mrfjax.estimation.mixture import Mixture, fit_mixture

__all__ = ["Mixture", "fit_mixture"]
