"""Expansion moves, and the maximum flows that find them."""
