"""Likelihoods, priors and the energies made of them."""
