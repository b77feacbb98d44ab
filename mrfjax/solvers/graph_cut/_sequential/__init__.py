"""Expansion moves on the CPU, compiled by numba. The work follows the sites in doubt, not the whole graph.

numba's cache does not notice a change to a function from another file. After an edit here, delete `__pycache__`.
"""
