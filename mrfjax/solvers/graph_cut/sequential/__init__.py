"""Expansion moves on the CPU, compiled by numba. The work follows the sites in doubt, not the whole graph."""
