"""Iterated contextual pixel classification (Loog and van Ginneken, 2002): supervised segmentation."""

from mrfjax.icpc.classifiers.base import Classifier, Rule
from mrfjax.icpc.classifiers.fisher import Fisher
from mrfjax.icpc.classifiers.knn import NearestNeighbours
from mrfjax.icpc.classifiers.mlp import MLP
from mrfjax.icpc.classifiers.moments import Samples
from mrfjax.icpc.classifiers.quadratic import Quadratic
from mrfjax.icpc.classifiers.reductions import LDA, PCA, Reduction, Whitening
from mrfjax.icpc.classifiers.scikit import ScikitLearn
from mrfjax.icpc.classifiers.svm import SVM
from mrfjax.icpc.features.base import Feature
from mrfjax.icpc.features.context import LabelContext, WideContext
from mrfjax.icpc.features.derivatives import GaussianDerivatives
from mrfjax.icpc.features.function import Function
from mrfjax.icpc.features.neighbourhood import Neighbourhood
from mrfjax.icpc.features.position import Position
from mrfjax.icpc.features.rings import Rings
from mrfjax.icpc.iteration.orders import visiting_order
from mrfjax.icpc.model import Model
from mrfjax.icpc.prediction import Prediction, predict
from mrfjax.icpc.recipe import Recipe, default, paper
from mrfjax.icpc.training.augmentation import Augmentation
from mrfjax.icpc.training.fit import fit

__all__ = [
    "LDA",
    "MLP",
    "PCA",
    "SVM",
    "Augmentation",
    "Classifier",
    "Feature",
    "Fisher",
    "Function",
    "GaussianDerivatives",
    "LabelContext",
    "Model",
    "NearestNeighbours",
    "Neighbourhood",
    "Position",
    "Prediction",
    "Quadratic",
    "Recipe",
    "Reduction",
    "Rings",
    "Rule",
    "Samples",
    "ScikitLearn",
    "Whitening",
    "WideContext",
    "default",
    "fit",
    "paper",
    "predict",
    "visiting_order",
]
