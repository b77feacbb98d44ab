"""The cross-entropy solver of Wu and Chung, and its tiled form."""
