"""Benchmarks: each times mrfjax beside its peers in one run."""
