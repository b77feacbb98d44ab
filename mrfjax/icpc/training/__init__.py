"""From labelled images to a model. `fit.py` has the steps."""
