"""A multilayer perceptron."""

import itertools
import math
from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

from mrfjax.core.settings import require_count, require_range
from mrfjax.icpc.classifiers.base import Classifier, Rule
from mrfjax.icpc.classifiers.moments import Moments, Samples
from mrfjax.icpc.parts import Fitted, generator, single

Layers = tuple[tuple[Float[Array, "inputs outputs"], Float[Array, " outputs"]], ...]

_STEPS_PER_CALL = 32  # Enough to hide the cost of a call, and few enough that their batches stay in the cache.
_MIN_STEPS = 1024  # A few samples still need this many for the sparsity penalty to take effect.
_MAX_PENALTY = 0.01  # A stronger one drops every feature.
_ROWS_FOR_MOMENTS = 1 << 15  # The sphering only has to be about right.
_RIDGE = 0.1  # Added to the variances in sphering, so that directions of mere noise are not blown up.
_WARM_UP = 0.05  # The share of the steps in which the rate rises, while Adam's moments are still poor.
_SMOOTHING = 1e-8  # Gives the group lasso a gradient at zero.
_OPTIMISER = optax.adamw(1.0, b2=0.99, weight_decay=0.1)  # A short memory for short runs. The rate is applied apart.


class Network(Rule):
    """Weights and biases, with a ReLU between layers and a softmax after the last."""

    mean: Float[Fitted, " features"] = eqx.field(converter=single)
    layers: Layers

    def __call__(self, vectors: Array, wanted: Array) -> Array:
        return jax.nn.softmax(_logits(self.layers, vectors - self.mean[None]).T, axis=0).T


class MLP(Classifier):
    """A network trained by AdamW on the cross entropy, at a rate that warms up and then falls linearly.

    Attributes:
        hidden: the widths of the hidden layers.
        epochs: how often each sample is seen, within 1,024 to `max_steps` batches.
        sparsity: the weight, against the summed loss, of a penalty that drops whole features (a group lasso)
            and keeps the later layers small. It decides how well a few scribbles generalise.
    """

    hidden: Sequence[int] = eqx.field(static=True, converter=tuple, default=(128, 64))
    epochs: float = eqx.field(static=True, converter=float, default=10.0)
    max_steps: int = eqx.field(static=True, default=3000)
    batch_size: int = eqx.field(static=True, default=512)
    learning_rate: float = eqx.field(static=True, converter=float, default=1e-2)
    sparsity: float = eqx.field(static=True, converter=float, default=30.0)

    def __check_init__(self) -> None:
        for width in self.hidden:
            require_count("a hidden width", width)
        require_range("epochs", self.epochs, "[0, inf)")
        require_count("max_steps", self.max_steps)
        require_count("batch_size", self.batch_size)
        require_range("learning_rate", self.learning_rate, "[1e-9, 1]")
        require_range("sparsity", self.sparsity, "[0, inf)")

    def fit(self, samples: Samples, key: PRNGKeyArray) -> Network:
        return self.refit(None, samples, key)

    def refit(self, earlier: Rule | None, samples: Samples, key: PRNGKeyArray) -> Network:
        vectors, classes, num_classes, num_distinct = samples
        random = generator(key)
        moments = Moments.of(Samples(vectors[:_ROWS_FOR_MOMENTS], classes[:_ROWS_FOR_MOMENTS], num_classes))
        # Neighbouring features are strongly correlated, and gradient descent is much faster without that.
        # Whitening within the classes, as the paper does, also stretches the directions that part them.
        _, axes = moments.principal_axes()
        variances, turn = np.linalg.eigh(axes.T @ moments.within @ axes)
        sphere = (axes @ turn / np.sqrt(variances + _RIDGE)).astype(np.float32)
        mean = moments.mean.astype(np.float32)
        inputs = np.empty((len(vectors), sphere.shape[1]), np.float32)
        for start in range(0, len(vectors), _ROWS_FOR_MOMENTS):
            rows = slice(start, start + _ROWS_FOR_MOMENTS)
            inputs[rows] = (vectors[rows] - mean) @ sphere

        layers = tuple(
            (single(random.normal(0, fan_in**-0.5, (fan_in, fan_out))), single(np.zeros(fan_out)))
            for fan_in, fan_out in itertools.pairwise((inputs.shape[1], *self.hidden, num_classes))
        )
        spreads = np.sqrt(np.diag(moments.total).clip(0))[:, None]
        if isinstance(earlier, Network):
            layers = _rebased(earlier, mean, sphere, spreads)
        state = _OPTIMISER.init(layers)
        strength = min(_MAX_PENALTY, self.sparsity / min(num_distinct, len(vectors)))
        penalty = single(strength), single(sphere * spreads)
        steps = min(self.max_steps, max(_MIN_STEPS, self.epochs * len(inputs) / self.batch_size))
        done = np.linspace(0, 1, math.ceil(steps / _STEPS_PER_CALL) * _STEPS_PER_CALL + 2)[1:-1]
        schedule = self.learning_rate * np.minimum(done / _WARM_UP, (1 - done) / (1 - _WARM_UP))
        for rates in schedule.astype(np.float32).reshape(-1, _STEPS_PER_CALL):
            batches = random.integers(len(inputs), size=(_STEPS_PER_CALL, self.batch_size))
            data = rates, inputs.take(batches, axis=0), classes[batches]
            # Waiting here, and no sooner, draws the next batches while the last are still being learned.
            layers, state = _learn(jax.block_until_ready(layers), state, penalty, data)
        (weights, bias), *later = layers
        return Network(mean, ((single(sphere @ np.asarray(weights)), bias), *later))


def _rebased(network: Network, mean: np.ndarray, sphere: np.ndarray, spreads: np.ndarray) -> Layers:
    """The layers of the same function, for inputs `(vectors - mean) @ sphere`. New leading values get no weight."""
    weights, bias = map(np.asarray, network.layers[0])
    bias = bias + (mean[-len(weights) :] - np.asarray(network.mean)) @ weights
    weights = np.pad(weights, [(len(mean) - len(weights), 0), (0, 0)])
    return (single(np.linalg.pinv(sphere * spreads) @ (weights * spreads)), single(bias)), *network.layers[1:]


def _logits(layers: Layers, values: Array) -> Array:
    for index, (weights, bias) in enumerate(layers):
        values = jnp.matmul(jax.nn.relu(values) if index else values, weights, precision="highest") + bias[None]
    return values


@jax.jit
def _learn(
    layers: Layers, state: optax.OptState, penalty: tuple[Array, Array], data: tuple[Array, Array, Array]
) -> tuple[Layers, optax.OptState]:
    strength, to_features = penalty

    def loss(layers: Layers, inputs: Array, classes: Array) -> Array:
        logits = _logits(layers, inputs).T
        misfit = optax.softmax_cross_entropy(logits, jax.nn.one_hot(classes, len(logits), axis=0), axis=0).mean()
        first, *later = (weights for weights, _ in layers)
        by_feature = jnp.sqrt(jnp.sum((to_features @ first) ** 2, axis=1) + _SMOOTHING)
        return misfit + strength * (by_feature.sum() + sum(jnp.sum(weights**2) for weights in later) / 2)

    def step(carry: tuple[Layers, optax.OptState], batch: tuple[Array, Array, Array]) -> tuple[tuple, None]:
        (layers, state), (rate, inputs, classes) = carry, batch
        updates, state = _OPTIMISER.update(jax.grad(loss)(layers, inputs, classes), state, layers)
        return (optax.apply_updates(layers, optax.tree.scale(rate, updates)), state), None

    return lax.scan(step, (layers, state), data)[0]
