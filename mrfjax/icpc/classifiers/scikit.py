"""Any scikit-learn classifier. This is the one rule that calls back to the host."""

from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from mrfjax.icpc.classifiers.base import Classifier, Rule
from mrfjax.icpc.classifiers.moments import Samples
from mrfjax.icpc.parts import generator


class FittedEstimator(Rule):
    """The estimator's probabilities, or certainty in its prediction if it has none."""

    estimator: Any = eqx.field(static=True)
    num_classes: int = eqx.field(static=True)

    def __call__(self, vectors: Array, wanted: Array) -> Array:
        result = jax.ShapeDtypeStruct((len(vectors), self.num_classes), np.float32)
        return jax.pure_callback(self._on_host, result, vectors, wanted, vmap_method="sequential")

    def _on_host(self, vectors: Array, wanted: Array) -> np.ndarray:
        probabilities = np.zeros((len(vectors), self.num_classes), np.float32)
        if len(rows := np.flatnonzero(np.asarray(wanted))):
            chosen = np.asarray(vectors)[rows]
            if hasattr(self.estimator, "predict_proba"):
                probabilities[np.ix_(rows, self.estimator.classes_)] = self.estimator.predict_proba(chosen)
            else:
                probabilities[rows, self.estimator.predict(chosen)] = 1
        return probabilities


class ScikitLearn(Classifier):
    """A copy of `estimator` for each stage. Only pickle could save it, so the model cannot be saved.

    An estimator whose `random_state` is None is seeded from the key.
    """

    estimator: Any = eqx.field(static=True)

    def __check_init__(self) -> None:
        if isinstance(self.estimator, type) or not all(hasattr(self.estimator, n) for n in ("fit", "predict")):
            raise ValueError(f"the estimator is {self.estimator!r}; expected an object with fit and predict")

    def fit(self, samples: Samples, key: PRNGKeyArray) -> FittedEstimator:
        from sklearn.base import clone
        from sklearn.dummy import DummyClassifier

        # Many estimators refuse to learn a single class.
        estimator = clone(self.estimator) if np.ptp(samples.classes) else DummyClassifier()
        seed = int(generator(key).integers(2**31))
        settings = estimator.get_params().items()
        estimator.set_params(**{n: seed for n, value in settings if n.endswith("random_state") and value is None})
        estimator.fit(samples.vectors, samples.classes)
        return FittedEstimator(estimator, samples.num_classes)
