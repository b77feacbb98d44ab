"""Fitting the parameters of an MRF to labelled images."""
