"""Belief propagation and tree-reweighted messages."""
