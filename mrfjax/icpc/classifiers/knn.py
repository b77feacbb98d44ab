"""The nearest-neighbour classifier."""

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from mrfjax.core.settings import require_count
from mrfjax.icpc.classifiers.base import Classifier, Rule
from mrfjax.icpc.classifiers.kd_tree.search import nearest_classes
from mrfjax.icpc.classifiers.kd_tree.tree import WIDTH, Tree, build
from mrfjax.icpc.classifiers.moments import Samples


class Prototypes(Rule):
    """The shares of the classes among the k nearest prototypes."""

    tree: Tree
    k: int = eqx.field(static=True)
    num_classes: int = eqx.field(static=True)

    def __call__(self, vectors: Array, wanted: Array) -> Array:
        classes = nearest_classes(self.tree, vectors, wanted, self.k)
        return jax.nn.one_hot(classes, self.num_classes, dtype=np.float32).mean(axis=1)


class NearestNeighbours(Classifier):
    """A vote among the `k` nearest training pixels, found exactly. A tied vote goes to the lowest label."""

    k: int = eqx.field(static=True, default=1)

    def __check_init__(self) -> None:
        require_count("k", self.k, 1, WIDTH)

    def fit(self, samples: Samples, key: PRNGKeyArray) -> Prototypes:
        tree = build(samples.vectors, samples.classes)
        return Prototypes(tree, min(self.k, len(samples.vectors)), samples.num_classes)
