"""What `estimate` returns."""

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from mrfjax.core.grid import trailing
from mrfjax.core.loop import Iterate
from mrfjax.core.summary import summary
from mrfjax.core.xla import unfused
from mrfjax.energies.labelwise import likeliest
from mrfjax.energies.mrf import MRF
from mrfjax.segmentation.em.fractions import unmix
from mrfjax.segmentation.em.inputs import Inputs
from mrfjax.segmentation.em.model import Design, Model, Problem, State

Output = TypeVar("Output")


class _Ending(NamedTuple):
    inputs: Inputs
    problem: Problem
    design: Design
    state: State

    @property
    def order(self) -> Int[Array, " K"]:
        """EM's classes in the order in which they are reported."""
        means = self.state.model.classes.means[:, 0]
        return jnp.arange(len(means)) if self.inputs.names_classes else jnp.argsort(means)


class Estimate(eqx.Module):
    """A fitted model and its posterior. `C` is the number of channels, which is 1 for a grey image.

    The properties are as large as the image or larger, and are computed each time that they are read.

    Attributes:
        labels: Each site's likeliest class, from 0 to K-1; 0 outside the mask.
        means: The class means, free of bias.
        covariances: The classes' covariances in the image that the energy is made from.
        weight: The cost of an edge between classes, along the finest axis.
        class_costs: What each site of a class costs, whatever its value.
        noise: The standard deviation of the image's white noise.
        partial_volume: Whether borders were taken to be gradual, and the image was filtered.
        status: A `Status` code.
        num_steps: The steps of EM.
    """

    labels: Int[Array, "*grid"]
    means: Float[Array, "K C"]
    covariances: Float[Array, "K C C"]
    weight: Float[Array, ""]
    class_costs: Float[Array, " K"]
    noise: Float[Array, " C"]
    partial_volume: Bool[Array, ""]
    status: Int[Array, ""]
    num_steps: Int[Array, ""]
    _ending: _Ending = eqx.field(repr=False)

    def __repr__(self) -> str:
        return summary(self, "status", "num_steps", "means", "weight", "labels")

    @staticmethod
    def of(inputs: Inputs, problem: Problem, design: Design, noise_variance: Array, last: Iterate) -> "Estimate":
        state = last.state
        ending = _Ending(inputs, problem, design, state)
        labels, means, covariances, class_costs, noise = _summary(ending, noise_variance)
        weight, rest = state.model.prior.weight, (state.partial_volume, last.status, last.num_steps)
        return Estimate(labels, means, covariances, weight, class_costs, noise, *rest, ending)

    @property
    def probabilities(self) -> Float[Array, "*grid K"]:
        """The mean-field posterior; 0 outside the mask."""
        return self._compute(_probabilities)

    @property
    def fractions(self) -> Float[Array, "*grid K"]:
        """How much of each site each class fills; 0 outside the mask."""
        return self.unmixed()[0]

    @property
    def outliers(self) -> Bool[Array, "*grid"]:
        """The sites that no class explains, nor a mixture of two where borders are gradual."""
        return self.unmixed()[1]

    def unmixed(self) -> tuple[Float[Array, "*grid K"], Bool[Array, "*grid"]]:
        """The fractions and the outliers, for the cost of one."""
        return self._compute(_unmixed)

    @property
    def corrected(self) -> Float[Array, "*grid C"]:
        """The image without its bias field, and as it was outside the mask."""
        return self._compute(_corrected)

    @property
    def mrf(self) -> MRF:
        """The fitted energy, for any solver."""
        return self._compute(_mrf)

    def _compute(self, function: Callable[[_Ending], Output]) -> Output:
        """`function` of each estimate, if `vmap` has stacked several."""
        with jax.enable_x64(False):
            return functools.reduce(lambda inner, _: jax.vmap(inner), self.weight.shape, function)(self._ending)


@jax.jit
def _summary(ending: _Ending, noise_variance: Array) -> tuple[Array, Array, Array, Array, Array]:
    (_, problem, _, state), order = ending, ending.order
    classes, _, prior = state.model
    return (
        jnp.where(problem.mask, jnp.argsort(order)[likeliest(state.probabilities)], 0).astype(jnp.int32),
        problem.centre[None] + problem.scale[None] * classes.means[order],
        jnp.outer(problem.scale, problem.scale)[None] * classes.covariances[order],
        prior.class_costs[order],
        problem.scale * jnp.sqrt(noise_variance),
    )


@jax.jit
def _probabilities(ending: _Ending) -> Array:
    return jnp.moveaxis(ending.state.probabilities[ending.order], 0, -1)


@jax.jit
def _corrected(ending: _Ending) -> Array:
    image, problem, model = ending.inputs.image, ending.problem, ending.state.model
    centre, scale = trailing(problem.centre, image.ndim), trailing(problem.scale, image.ndim)
    corrected = centre + scale * model.corrected(ending.design, (image - centre) / scale)
    return jnp.moveaxis(jnp.where(problem.mask[None], corrected, image), 0, -1)


@jax.jit
def _unmixed(ending: _Ending) -> tuple[Array, Array]:
    return unmix(ending.problem, ending.design, ending.state, ending.order)


@jax.jit
def _mrf(ending: _Ending) -> MRF:
    _, problem, design, state = ending
    unary = unfused(Model.unary, state.model, problem, design, state.values)[ending.order]
    return MRF(jnp.moveaxis(unary, 0, -1), state.model.prior.edges, mask=problem.mask)
