"""Priors that pair every site with every other, and the filters that sum over those pairs in linear time."""
