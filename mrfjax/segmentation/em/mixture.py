"""The mixture that the search for a start fits to sampled sites of the denoised image, and its score.

A site's value is Gaussian about its class's mean under the bias field, or else an outlier. Its variance is the
class's own, plus a multiple of how rough the image is there. So a site on a blurred edge fits the classes on
either side and hardly moves them, and the band of values between two classes needs no class of its own.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from mrfjax.core.xla import unfused
from mrfjax.energies.labelwise import boltzmann, least, soft_least, total
from mrfjax.segmentation.em.algebra import TINY, dot, ratio
from mrfjax.segmentation.em.bias import Bias
from mrfjax.segmentation.em.gaussians import LEAST_VARIANCE
from mrfjax.segmentation.em.inputs import FENCE, MOST_OUTLIERS

# Outliers are spread evenly over this range in each channel: three times that of the common values.
_OUTLIER_RANGE = 12.0
# This share of each class's variance is the pooled one, so that no class shrinks onto a repeated value.
_POOLING = 0.2
# No place all but forbids a class: its share there is at least this part of its share overall.
_LEAST_TREND = 0.05
# A class's trends are halved if it has this many sites for each term. The filter makes neighbours repeat each other.
_SITES_PER_TREND = 3

# The score takes the best of these chances that a partner shares a site's class, and correlations of their noise.
_PERSISTENCES = np.array([0, 0.5, 0.75, 0.9, 0.97, 0.99], np.float32)
_CORRELATIONS = np.array([0, 0.25, 0.45, 0.6, 0.72, 0.82, 0.9, 0.95], np.float32)
# The score's priors were set on generated scenes, in nats for each site, where a real class or field gains several
# tenths. A class that cannot be told from the others by value has a cost, and a further one times its share.
_OVERLAP_COST, _OVERLAP_COST_PER_SHARE = 0.12, 1.2
# The cost of a class of lone specks, which falls steeply with their isolation.
_SPECKS_COST, _ISOLATION_POWER = 0.12, 4
# The cost of a field that varies as much as the image.
_FIELD_COST = 0.2
# A site beyond the fences counts for this much, so that a class among the common values goes first.
_DISTANT_SAY = 0.25


class Sample(NamedTuple):
    """What the mixture needs of each sampled site."""

    values: Float[Array, "C N"]
    roughness: Float[Array, "C N"]
    """The variance among the nearest neighbours, beyond that of the noise."""
    flatness: Float[Array, " N"]
    isolation: Float[Array, " N"]
    """1 for a speck, whose neighbours all differ from it alike. In noise or on a line it is about a half."""
    terms: Float[Array, "B N"]
    atlas_costs: Float[Array, "K N"] | None
    weight: Float[Array, " N"]
    lag: Bool[Array, "L N"]
    """Which of a few distances parts the site from its partner."""

    def mean(self, values: Float[Array, "... N"]) -> Float[Array, "..."]:
        return ratio(dot(values, self.weight), self.weight.sum())


class Mixture(NamedTuple):
    means: Float[Array, "K C"]
    variances: Float[Array, "K C"]
    blur: Float[Array, ""]
    """The variance that each unit of roughness adds, from 0 to 1."""
    shares: Float[Array, " K+1"]
    """The outliers' is last."""
    trends: Float[Array, "K B"]
    """The shares vary over the image as smoothly as the field can, or it would gain by standing in for a class."""
    bias: Bias

    def residuals(self, sample: Sample) -> tuple[Float[Array, "K C N"], Float[Array, "K C N"]]:
        """Each site's difference from each class, and its variance in that class."""
        field = dot(self.bias.coefficients, sample.terms)
        expected = self.bias.add(self.means.T[:, :, None], field[:, None]).swapaxes(0, 1)
        return sample.values[None] - expected, self.variances[:, :, None] + self.blur * sample.roughness[None]

    def value_costs(self, residuals: Array, variances: Array) -> Float[Array, "K N"]:
        """The negative log densities. Blur moves a value only between classes, so it excuses none beyond them all."""
        above, below = (least(each.__getitem__, len(each)) for each in (residuals, -residuals))
        beyond = jnp.maximum(jnp.maximum(above, below), 0)[None] ** 2 * (1 / self.variances[:, :, None] - 1 / variances)
        return _gaussian_costs(residuals, variances) + total(beyond.swapaxes(0, 1)) / 2

    def costs(self, sample: Sample) -> Float[Array, "K+1 N"]:
        """The negative log of each class's share times its density, and the same for outliers."""
        local = jnp.maximum(1 + dot(self.trends, sample.terms), _LEAST_TREND)
        local /= dot(self.shares[:-1] / self.shares[:-1].sum(), local)[None]
        costs = self.value_costs(*self.residuals(sample))
        costs += -jnp.log(local) if sample.atlas_costs is None else sample.atlas_costs
        return _with_outliers(costs, len(sample.values)) - jnp.log(self.shares)[:, None]

    def improved(self, sample: Sample, given_means: Float[Array, "K C"]) -> "Mixture":
        """One step of EM. The variances take the multiplicative step for a sum of variance components."""
        posterior = unfused(boltzmann, unfused(Mixture.costs, self, sample))
        counts, members = dot(posterior, sample.weight), posterior[:-1] * sample.weight[None]
        flat = members * sample.flatness[None]
        trends = dot(flat, sample.terms.T) / (flat.sum(1, keepdims=True) + _SITES_PER_TREND * len(sample.terms) + TINY)
        # Half a site for each class is Jeffreys's prior. An atlas says how common the classes are.
        shares = (counts + 0.5) / (counts + 0.5).sum()
        classes = shares[:-1] if sample.atlas_costs is None else jnp.ones_like(shares[:-1])
        shares = jnp.append(classes, jnp.minimum(shares[-1], MOST_OUTLIERS))

        residuals, variances = self.residuals(sample)
        precisions = unfused(lambda: members[:, None] / variances)
        mass, surprises = precisions.sum(2), precisions * residuals**2 / variances
        means = self.means + ratio((precisions * residuals).sum(2), mass)
        means = jnp.where(jnp.isnan(given_means), means, given_means)
        own = self.variances * ratio(surprises.sum(2), mass)
        pooled = ratio(dot(counts[:-1], own), counts[:-1].sum())
        variances = (1 - _POOLING) * own + _POOLING * pooled[None] + LEAST_VARIANCE
        blur = self.blur * ratio(*((total(each) * sample.roughness).sum() for each in (surprises, precisions)))

        precision = total(precisions)
        true = ratio(total(precisions * means[:, :, None]), precision)
        bias = self.bias.improved(sample.terms, sample.values, true, precision)
        return Mixture(means, variances, jnp.minimum(blur, 1), shares, trends, bias)

    def score(self, sample: Sample, partners: Sample) -> tuple[Float[Array, ""], Float[Array, " K"]]:
        """The mean log likelihood of a site's value given its partner's, with priors; and what each class adds.

        The pair is a step of a Markov chain that keeps its class with some chance, and then has correlated noise.
        Classes that are coherent in space gain by that. A split of one class's noise does not, whether the noise is
        white or correlated. Where that leaves a tie, the priors prefer classes that stand apart, and a weak field.
        """
        costs, theirs = unfused(lambda: (self.costs(sample), self.costs(partners)))
        alone, posterior, their_costs = unfused(
            lambda: (soft_least(costs), boltzmann(costs)[:-1], theirs - soft_least(theirs)[None])
        )
        (residuals, variances), (their_residuals, their_variances) = self.residuals(sample), self.residuals(partners)
        carried = their_residuals * jnp.sqrt(variances / their_variances)
        correlations = jnp.asarray(_CORRELATIONS)[:, None, None, None]
        innovations = residuals[None] - correlations * carried[None], (1 - correlations**2) * variances[None]
        by_value = unfused(self.value_costs, residuals, variances)
        kept = _gaussian_costs(*innovations) + (by_value - _gaussian_costs(residuals, variances))[None]
        kept = _with_outliers(kept.swapaxes(0, 1), len(sample.values)) + their_costs[:, None]
        kept = jnp.where(partners.weight[None] > 0, unfused(soft_least, unfused(lambda: kept)), alone[None])

        persistences = _PERSISTENCES[:, None, None]
        gains = jnp.logaddexp(np.log(persistences + TINY) + (alone[None] - kept)[None], np.log1p(-persistences))
        weight = sample.weight * jnp.where((jnp.abs(sample.values) > FENCE).any(0), _DISTANT_SAY, 1)
        gain = dot(gains, (sample.lag * weight[None]).T).max((0, 1)).sum()
        likelihood = ratio(gain - dot(alone, weight), weight.sum())

        chances = unfused(boltzmann, by_value - jnp.log(self.shares[:-1, None]))
        overlaps = 1 - ratio(sample.mean(chances**2), sample.mean(chances))
        isolations = ratio(sample.mean(chances * sample.isolation[None]), sample.mean(chances))
        shares = self.shares[:-1] / self.shares.sum()
        penalty = dot(_OVERLAP_COST + _OVERLAP_COST_PER_SHARE * shares, overlaps**2)
        penalty += _SPECKS_COST * (isolations**_ISOLATION_POWER).sum()
        penalty += _FIELD_COST * (self.bias.coefficients**2).sum()
        # Without a class, the others and the outliers would take its sites, and its share.
        losses = jnp.log(1 + MOST_OUTLIERS - shares) - sample.mean(jnp.log(1 + MOST_OUTLIERS - posterior))
        return likelihood - penalty, losses


def _gaussian_costs(residuals: Float[Array, "... C N"], variances: Float[Array, "... C N"]) -> Float[Array, "... N"]:
    return total(jnp.moveaxis(residuals**2 / variances + jnp.log(2 * np.pi * variances), -2, 0)) / 2


def _with_outliers(costs: Float[Array, "K ..."], num_channels: int) -> Float[Array, "K+1 ..."]:
    return jnp.concatenate([costs, jnp.full_like(costs[:1], num_channels * np.log(_OUTLIER_RANGE))])
