"""The first model: a mixture with a bias field, fitted to the sampled sites from several starts."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from mrfjax.core.grid import neighbourhood
from mrfjax.energies.labelwise import boltzmann
from mrfjax.segmentation.em.algebra import dot
from mrfjax.segmentation.em.bias import Bias
from mrfjax.segmentation.em.gaussians import Gaussians, weighted_covariances, weighted_means
from mrfjax.segmentation.em.mixture import Mixture, fit_mixture
from mrfjax.segmentation.em.model import Model, Problem, unless_given
from mrfjax.segmentation.em.sites import Sites
from mrfjax.segmentation.em.smoothing import Smoothing

_ROUNDS = 8
# The pass of this degree starts from the image's gradients, and the others from the best field so far.
_DEGREE_FROM_GRADIENTS = 2
# What a site at an edge counts for beside a flat one. Thin classes have no others.
_EDGE_SAY = 0.02
_MOST_CHANNELS_TRIED = 3
_SPLIT_STEPS = 8


def channel_mixtures(values: Float[Array, "C N"], sites: Sites, num_classes: int) -> Mixture:
    """A mixture for each channel by itself, from its histogram."""
    num_bins = max(128, 4 * num_classes)

    def fit(channel: Array) -> Mixture:
        low, high = (extreme(channel, where=sites.weight > 0, initial=0) for extreme in (jnp.min, jnp.max))
        span = jnp.maximum(high - low, 1e-3)
        # Each value is shared between its two nearest bins, so that rounding never moves it whole.
        position = jnp.clip((channel - low) / span, 0, 1) * (num_bins - 1)
        below = jnp.minimum(position.astype(jnp.int32), num_bins - 2)
        upper = sites.weight * (position - below)
        counts = jnp.bincount(jnp.append(below, below + 1), jnp.append(sites.weight - upper, upper), length=num_bins)
        return fit_mixture(low + span * jnp.linspace(0, 1, num_bins, dtype=jnp.float32), counts, num_classes)

    return lax.map(fit, values)


def _candidates(values: Float[Array, "C N"], sites: Sites, num_classes: int) -> Float[Array, "S K C"]:
    """Class means to start from. Mixtures notice rare classes, and splitting sees all channels together."""

    def from_channel(channel: Array, means: Array) -> Array:
        members = _nearest(channel[None], means[:, None]) * sites.weight[None]
        return weighted_means(values, members, jnp.broadcast_to(means[:, None], (num_classes, len(values))))

    tried = values[:_MOST_CHANNELS_TRIED]
    found = jax.vmap(from_channel)(tried, channel_mixtures(tried, sites, num_classes).means)
    found = jnp.concatenate([found, _split(values, sites.weight, num_classes)[None]])
    return jnp.take_along_axis(found, jnp.argsort(found[..., :1], axis=1), axis=1)


def _nearest(values: Float[Array, "C N"], means: Float[Array, "K C"]) -> Float[Array, "K N"]:
    distances = sum((channel[None] - mean[:, None]) ** 2 for channel, mean in zip(values, means.T, strict=True))
    return jax.nn.one_hot(jnp.argmin(distances, axis=0), len(means), axis=0, dtype=jnp.float32)


def _split(values: Float[Array, "C N"], weight: Float[Array, " N"], num_classes: int) -> Float[Array, "K C"]:
    """Bisecting k-means: cut the class of greatest squared error in two, until there are enough."""

    def cut(new: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        means, labels = state
        residuals = values - means[labels].T
        worst = jnp.bincount(labels, weight * (residuals**2).sum(0), length=num_classes).argmax()
        members = weight * (labels == worst)
        scatter = dot(residuals * members[None], residuals.T)
        axis = scatter[jnp.diagonal(scatter).argmax()]
        step = 1e-2 * axis / (jnp.abs(axis).max() + 1e-30)
        halves = jnp.stack([means[worst] - step, means[worst] + step])
        halves = lax.fori_loop(
            0, _SPLIT_STEPS, lambda _, at: weighted_means(values, _nearest(values, at) * members[None], at), halves
        )
        moved = (labels == worst) & (_nearest(values, halves)[1] > 0)
        return means.at[worst].set(halves[0]).at[new].set(halves[1]), jnp.where(moved, new, labels)

    first = jnp.zeros((num_classes, len(values)), jnp.float32), jnp.zeros(len(weight), jnp.int32)
    return lax.fori_loop(jnp.int32(1), jnp.int32(num_classes), cut, first)[0]


def guided(values: Float[Array, "C *grid"], hints: Float[Array, "K *grid"], means: Float[Array, "K C"]) -> Array:
    """Each class's mean under its atlas map or seeds. Those with neither take the unclaimed `means`, ascending."""
    hints = hints.reshape(len(hints), -1)
    hinted = hints.max(1) > 0
    found = weighted_means(values.reshape(len(values), -1), hints, means)
    claimed = dot(_nearest(found.T, means), hinted.astype(jnp.float32)) > 0
    free = means[jnp.argsort(jnp.where(claimed, jnp.inf, means[:, 0]))]
    return jnp.where(hinted[:, None], found, free[jnp.maximum(jnp.cumsum(~hinted) - 1, 0)])


def first_model(
    problem: Problem,
    image: Float[Array, "C *grid"],
    risk: Callable[[Array, Array], Array],
    smoothing: Smoothing,
    guide: Callable[[Array], Array] | None,
) -> Model:
    """The best mixture for a filtered image, under ever more supple bias fields.

    A field hides classes from the starts, so they are tried afresh on each pass. It can also stand in for a
    large region of one class, which a mixture's likelihood would reward. A pass must therefore lower
    `risk(denoised values, their derivative by the filtered ones)`. `guide` makes the only start from the first.
    """
    sites, basis = problem.sites, problem.basis
    num_classes, num_channels = len(smoothing.class_costs), len(image)
    degrees = jnp.array([0, 1, _DEGREE_FROM_GRADIENTS, basis.degree], jnp.int32)
    filtered = sites.take(image)
    following = sites.around(
        jnp.where(problem.mask[None], image, jnp.nan), neighbourhood(None, problem.mask.ndim), jnp.nan
    )
    steps = following - filtered[:, None]
    from_gradients = basis.integrate(sites, steps, sites.weight * problem.flatness)

    def search(best: tuple[Model, Array], degree: Array) -> tuple[tuple[Model, Array], None]:
        limited, model = problem._replace(basis=basis.up_to(degree)), best[0]
        field = jnp.where(degree == _DEGREE_FROM_GRADIENTS, from_gradients, model.bias.coefficients)
        model = model._replace(bias=Bias(field, model.bias.slope))
        starts = _candidates(model.corrected(problem, filtered), sites, num_classes)
        starts = unless_given(
            starts if guide is None else guide(starts[0])[None], jnp.expand_dims(problem.given.means, 0)
        )
        fits = lax.map(lambda means: _fit(limited, filtered, model, means, degree == degrees[-1]), starts)
        model, memberships, _ = jax.tree.map(lambda leaf: leaf[fits[2].argmin()], fits)

        means, field = model.classes.means.T, dot(model.bias.coefficients, basis.at_sites)
        expected = dot(means, memberships)
        doubt = (dot(means**2, memberships) - expected**2) / jnp.diagonal(model.classes.covariances[0])[:, None]
        found = model, risk(field + model.bias.gain(field) * expected, doubt)
        return jax.tree.map(lambda new, old: jnp.where(best[1] <= found[1], old, new), found, best), None

    identity = jnp.tile(jnp.eye(num_channels, dtype=jnp.float32), (num_classes, 1, 1))
    blank = Model(Gaussians(identity[:, 0], identity), Bias(0 * from_gradients, problem.steepest), smoothing)
    return lax.scan(search, (blank, jnp.float32(jnp.inf)), degrees)[0][0]


def _fit(
    problem: Problem, observed: Float[Array, "C N"], model: Model, means: Array, last: Array
) -> tuple[Model, Array, Array]:
    """EM from `means` and the model's bias. Returns the fit, the memberships and the free energy per site.

    It listens mostly to flat places. Edges blur the histogram's peaks, and a bias field can then slide a
    whole region into the next class.
    """
    sites = problem.sites
    prior = 0 if problem.prior is None else sites.take(problem.prior)

    def step(index: Array, state: tuple[Model, Array]) -> tuple[Model, Array]:
        model, memberships = state
        heard = memberships * (problem.flatness[None] + _EDGE_SAY)
        model = model.refit(problem, observed, heard, shared=True, settled=(index >= _ROUNDS - 2) & last)
        rarity = -jnp.log(sites.mean(memberships) + 1e-9) * (problem.prior is None)
        costs = model.classes.costs(model.corrected(problem, observed), model.classes.whitening())
        costs += prior + rarity[:, None]
        memberships = boltzmann(costs)
        if problem.prior is None:
            memberships = _revived(memberships, costs.min(0), sites)
        return model._replace(smoothing=model.smoothing._replace(class_costs=rarity)), memberships

    model = model._replace(classes=model.classes._replace(means=means))
    model, memberships = lax.fori_loop(0, _ROUNDS, step, (model, _nearest(model.corrected(problem, observed), means)))

    values, weights = model.corrected(problem, observed), memberships * sites.weight[None]
    spread = Gaussians(means, weighted_covariances(values, weights, model.classes.means, shared=True))
    gain = model.bias.gain(dot(model.bias.coefficients, problem.basis.at_sites))
    surprise = memberships * jnp.log((memberships + 1e-9) / (sites.mean(memberships)[:, None] + 1e-9))
    return (
        model,
        memberships,
        Gaussians.normalisers(spread.whitening())[0] + sites.mean(surprise.sum(0) + jnp.log(gain).sum(0)),
    )


def _revived(memberships: Float[Array, "K N"], misfit: Float[Array, " N"], sites: Sites) -> Array:
    """Give an empty class the site that fits worst."""
    counts = dot(memberships, (sites.weight > 0).astype(jnp.float32))
    worst = jnp.arange(len(misfit)) == jnp.where(sites.weight > 0, misfit, -jnp.inf).argmax()
    empty = jnp.arange(len(counts)) == counts.argmin()
    return jnp.where(worst[None] & (counts.min() < 0.5), empty[:, None], memberships)
