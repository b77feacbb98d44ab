"""A support vector machine with a Gaussian kernel."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from mrfjax.core.settings import require_count, require_range
from mrfjax.icpc.classifiers.base import Classifier, Rule
from mrfjax.icpc.classifiers.moments import Moments, Samples
from mrfjax.icpc.classifiers.reductions import Projection
from mrfjax.icpc.parts import Fitted, single

_MAX_NEWTON_STEPS = 30  # The method ends exactly, once the support vectors stay the same; this is a backstop.
_STEP_LENGTHS = 0.5 ** np.arange(12)[:, None]  # A backtracking line search, with all its trials at once.
_LEAST_EIGENVALUE = 1e-6  # Of the largest. Below that, a float32 kernel matrix holds only rounding.
_SLOPES = np.geomspace(0.5, 16, 21)  # Platt scaling. At the margin, these span odds from 3:1 to certainty.


class KernelExpansion(Rule):
    """A softmax over weighted sums of Gaussians, one on each landmark."""

    scaling: Projection
    landmarks: Float[Fitted, "landmarks features"] = eqx.field(converter=single)
    weights: Float[Fitted, "landmarks classes"] = eqx.field(converter=single)
    bias: Float[Fitted, " classes"] = eqx.field(converter=single)

    def __call__(self, vectors: Array, wanted: Array) -> Array:
        kernel = _kernel(self.scaling(vectors), self.landmarks)
        return jax.nn.softmax(jnp.matmul(kernel, self.weights, precision="highest") + self.bias[None])


class SVM(Classifier):
    """One class against the rest, with the squared hinge loss, solved by Newton's method in the primal.

    Attributes:
        cost: the weight of the loss against the margin, often called C.
        width: the kernel is exp(-(d / width)^2), where d is the root mean square difference of the
            standardised features.
        landmarks: the solution is a sum of kernels on this many samples (Nystroem's approximation).
        max_samples: the most samples to learn from.
    """

    cost: float = eqx.field(static=True, converter=float, default=10.0)
    width: float = eqx.field(static=True, converter=float, default=1.5)
    landmarks: int = eqx.field(static=True, default=400)
    max_samples: int = eqx.field(static=True, default=30_000)

    def __check_init__(self) -> None:
        require_range("cost", self.cost, "[1e-6, 1e6]")
        require_range("width", self.width, "[1e-3, inf)")
        require_count("landmarks", self.landmarks)
        require_count("max_samples", self.max_samples)

    def fit(self, samples: Samples, key: PRNGKeyArray) -> KernelExpansion:
        vectors, classes = samples.vectors[: self.max_samples], samples.classes[: self.max_samples]
        moments = Moments.of(Samples(vectors, classes, samples.num_classes))
        scaling = Projection(moments.mean, np.diag(moments.scales()) / self.width / len(moments.mean) ** 0.5)
        points = scaling(vectors)
        # The rarer a class, the sooner its samples become landmarks.
        turns = np.arange(len(classes)) * moments.shares[classes]
        landmarks = points[np.argsort(turns)[: self.landmarks]]
        values, axes = np.linalg.eigh(np.asarray(_kernel(landmarks, landmarks), np.float64))
        kept = values > _LEAST_EIGENVALUE * values[-1]
        basis = axes[:, kept] / np.sqrt(values[kept])
        features = np.c_[np.asarray(_kernel(points, landmarks)) @ basis, np.ones(len(classes))]
        signs = np.where(classes == np.arange(samples.num_classes)[:, None], 1.0, -1.0)
        planes = np.stack([_separate(features, side, self.cost) for side in signs], axis=1)
        planes *= _best_slope(features @ planes, classes)
        return KernelExpansion(scaling, landmarks, basis @ planes[:-1], planes[-1])


@jax.jit
def _kernel(points: Array, landmarks: Array) -> Array:
    products = jnp.matmul(points, landmarks.T, precision="highest")
    squares = jnp.sum(points**2, axis=1)[:, None] + jnp.sum(landmarks**2, axis=1)[None] - 2 * products
    return jnp.exp(-jnp.maximum(squares, 0))


def _separate(features: np.ndarray, signs: np.ndarray, cost: float) -> np.ndarray:
    """The w that minimises |w|^2 / 2 + cost * sum(max(0, 1 - signs * features @ w)^2)."""
    plane, margins = np.zeros(features.shape[1]), np.zeros(len(signs))
    for _ in range(_MAX_NEWTON_STEPS):
        support = margins < 1
        rows = features[support]
        step = np.linalg.solve(rows.T @ rows + np.eye(len(plane)) / (2 * cost), signs[support] @ rows) - plane
        planes, trials = plane + _STEP_LENGTHS * step, margins + _STEP_LENGTHS * signs * (features @ step)
        best = ((planes**2).sum(axis=1) / 2 + cost * (np.maximum(1 - trials, 0) ** 2).sum(axis=1)).argmin()
        plane, margins = planes[best], trials[best]
        if best == 0 and np.array_equal(support, margins < 1):
            break
    return plane


def _best_slope(scores: np.ndarray, classes: np.ndarray) -> float:
    """The factor with which a softmax of the scores gives the true classes the highest likelihood."""
    gaps = scores - scores[np.arange(len(classes)), classes][:, None]
    return min(_SLOPES, key=lambda slope: np.logaddexp.reduce(slope * gaps, axis=1).sum())
