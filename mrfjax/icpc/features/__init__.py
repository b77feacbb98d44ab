"""What a classifier sees of a pixel. Each `Feature` is a file here; `context.py` is what it sees of the labels."""

from mrfjax.icpc.features.base import Feature
from mrfjax.icpc.parts import in_folder

by_name = in_folder(__name__, Feature)
