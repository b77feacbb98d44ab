"""The exact neighbour search under `knn.py`."""
