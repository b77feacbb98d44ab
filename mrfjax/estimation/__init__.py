"""Estimating a model's parameters: from an image by EM, and from labelled images by gradient descent."""
