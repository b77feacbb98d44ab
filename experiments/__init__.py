"""Studies and benchmarks, installed as `mrfjax.experiments`."""
