"""Hydra configs, installed as `mrfjax.conf`."""
