"""The mixture that the search for a start fits to sampled sites of the denoised image, and its score.

A site is pure, mixed or an outlier. A pure one is Gaussian about its class's mean under the bias field. A mixed one,
on a blurred edge, lies anywhere between the darkest class and the brightest (Santago and Gage, 1993), so the band of
values between two classes needs no class of its own. All classes share one variance, or a wide one would pass for two.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from mrfjax.core.xla import unfused
from mrfjax.energies.labelwise import boltzmann, soft_least, total
from mrfjax.segmentation.em.algebra import TINY, dot, ratio
from mrfjax.segmentation.em.bias import Bias
from mrfjax.segmentation.em.gaussians import LEAST_VARIANCE
from mrfjax.segmentation.em.inputs import COMMON, MOST_OUTLIERS
from mrfjax.segmentation.em.model import unless_given

DISTANT = 1.5 * COMMON
"""Short of this value, only a speck can be an outlier, so a tail of the common values asks for a class."""

# Outliers are spread evenly over three times the common range.
_OUTLIER_RANGE = 6 * COMMON
# No place all but forbids a class: its share there is at least this part of its share overall.
_LEAST_TREND = 0.05
# A class's trends are halved if it has this many sites for each term. The filter makes neighbours repeat each other.
_SITES_PER_TREND = 3
# A mean is held back as if by this share of the sites, so that a thin class does not slide into its neighbour's tail.
_INERTIA = 0.02

# The score takes the best of these chances that a partner shares a site's class, and correlations of their noise.
_PERSISTENCES = np.array([0, 0.5, 0.75, 0.9, 0.97, 0.99], np.float32)
_CORRELATIONS = np.array([0, 0.25, 0.45, 0.6, 0.72, 0.82, 0.9, 0.95], np.float32)
# The score's priors were set on generated scenes and harmed brains, in nats for each site, where a real class or field
# gains several tenths. A class that cannot be told from the others by value has a cost, and another times its share.
_OVERLAP_COST, _OVERLAP_COST_PER_SHARE = 0.05, 1.1
# The cost of a class whose sites may as well be mixed.
_MIXED_COST = 0.025
# The cost of a field that varies as much as the image.
_FIELD_COST = 0.3
# Past this value a site's say falls steeply, down to a tenth, so that a class among the common values goes first.
_FULL_SAY, _LEAST_SAY = 1.3 * COMMON, 0.1


class Sample(NamedTuple):
    """What the mixture needs of each sampled site."""

    values: Float[Array, "C N"]
    purity: Float[Array, " N"]
    """The chance that the site holds one class, by its neighbours alone."""
    specks: Float[Array, " N"]
    """The chance that it is a lone speck, likewise."""
    terms: Float[Array, "B N"]
    atlas_costs: Float[Array, "K N"] | None
    weight: Float[Array, " N"]
    lag: Bool[Array, "L N"]
    """Which of a few distances parts the site from its partner."""

    def mean(self, values: Float[Array, "... N"]) -> Float[Array, "..."]:
        return ratio(dot(values, self.weight), self.weight.sum())


class Mixture(NamedTuple):
    means: Float[Array, "K C"]
    variances: Float[Array, " C"]
    shares: Float[Array, " K"]
    """Among the pure sites."""
    outlier_share: Float[Array, ""]
    trends: Float[Array, "K B"]
    """The shares vary over the image as smoothly as the field can, or it would gain by standing in for a class."""
    bias: Bias

    @jax.jit
    def residuals(self, sample: Sample) -> Float[Array, "K C N"]:
        field = dot(self.bias.coefficients, sample.terms)
        return sample.values[None] - self.bias.add(self.means.T[:, :, None], field[:, None]).swapaxes(0, 1)

    def beyond(self, residuals: Float[Array, "K C N"]) -> Bool[Array, "K C N"]:
        """Whether a site lies past the darkest or the brightest class, under that class."""
        darkest, brightest = (
            jax.nn.one_hot(label, len(self.means), dtype=bool, axis=0)[..., None]
            for label in (self.means.argmin(0), self.means.argmax(0))
        )
        return darkest & (residuals < 0) | brightest & (residuals > 0)

    @jax.jit
    def costs(self, sample: Sample) -> Float[Array, "K+2 N"]:
        """The negative log of each class's share times its density, then the same for mixed sites and for outliers."""
        residuals = self.residuals(sample)
        if sample.atlas_costs is None:
            local = self.shares[:, None] * jnp.maximum(1 + dot(self.trends, sample.terms), _LEAST_TREND)
            rarity = jnp.log(total(local)[None] / (local * sample.purity[None]))
        else:
            rarity = sample.atlas_costs - (soft_least(sample.atlas_costs) + jnp.log(sample.purity))[None]
        pure = _gaussian_costs(residuals, self.variances) + rarity

        # The density of mixed sites is flat, with Gaussian ends. A rare class far out does not stretch it.
        widths = jnp.ptp(jnp.clip(self.means, -COMMON, COMMON), 0) / jnp.sqrt(2 * np.pi * self.variances)
        mixed = _gaussian_costs(total(self.beyond(residuals) * residuals), self.variances)
        mixed += jnp.log1p(widths).sum() - jnp.log1p(-sample.purity)

        distant = (jnp.abs(sample.values) > DISTANT).any(0)
        outlier = -jnp.log(distant * self.outlier_share + sample.specks + TINY)
        outlier += len(sample.values) * np.log(_OUTLIER_RANGE)
        return jnp.concatenate([pure, mixed[None], outlier[None]])

    def improved(self, sample: Sample, given_means: Float[Array, "K C"]) -> "Mixture":
        """One step of EM. Mixed sites that lie beyond every class draw the outermost one after them."""
        posterior = unfused(boltzmann, unfused(Mixture.costs, self, sample)) * sample.weight[None]
        pure, mixed, residuals = posterior[:-2], posterior[-2], self.residuals(sample)
        counts = pure.sum(1)
        trends = dot(pure, sample.terms.T) / (counts[:, None] + _SITES_PER_TREND * len(sample.terms) + TINY)
        # Half a site for each class is Jeffreys's prior.
        shares = (counts + 0.5) / (counts + 0.5).sum()
        outlier_share = jnp.minimum(ratio(posterior[-1].sum() + 0.5, sample.weight.sum()), MOST_OUTLIERS)

        members = unfused(lambda: pure[:, None] + mixed[None, None] * self.beyond(residuals))
        mass = members.sum(2)
        means = self.means + ratio((members * residuals).sum(2), mass + _INERTIA * counts.sum())
        means = unless_given(means, given_means)
        variances = ratio((members * residuals**2).sum((0, 2)), mass.sum(0)) + LEAST_VARIANCE

        heard = total(members)
        true = ratio(total(members * means[:, :, None]), heard)
        bias = self.bias.improved(sample.terms, sample.values, true, heard / variances[:, None])
        return Mixture(means, variances, shares, outlier_share, trends, bias)

    def score(
        self, sample: Sample, partners: Sample, noise: Float[Array, " C"]
    ) -> tuple[Float[Array, ""], Float[Array, " K"]]:
        """The mean log likelihood of a site's value given its partner's, with priors; and what each class adds.

        The pair is a step of a Markov chain that keeps its class with some chance, and then has correlated noise.
        Classes that are coherent in space gain by that. A split of one class's noise does not, whether the noise is
        white or correlated. Where that leaves a tie, the priors prefer classes that stand apart, and a weak field.
        """
        costs, theirs = unfused(lambda: (self.costs(sample), self.costs(partners)))
        alone, posterior, their_posterior = unfused(
            lambda: (soft_least(costs), boltzmann(costs)[:-2], boltzmann(theirs)[:-2] * (partners.weight[None] > 0))
        )
        residuals, carried = self.residuals(sample), self.residuals(partners)

        def change(correlation: Array) -> Array:
            """By what part the likelihood grows if the site surely keeps its partner's class."""
            kept = _gaussian_costs(residuals - correlation * carried, (1 - correlation**2) * self.variances)
            kept = total(their_posterior * jnp.exp(jnp.minimum(alone[None] - kept, -np.log(TINY))))
            return sample.purity * kept - total(posterior) * total(their_posterior)

        gains = jnp.log1p(_PERSISTENCES[:, None, None] * unfused(jax.vmap(change), _CORRELATIONS)[None])
        say = sample.weight * jnp.clip(ratio(_FULL_SAY, jnp.abs(sample.values).max(0)), _LEAST_SAY**0.25, 1) ** 4
        gain = dot(gains, (sample.lag * say[None]).T).max((0, 1)).sum()
        likelihood = ratio(gain - dot(alone, say), say.sum())

        def doubts(variances: Array, rivals: slice) -> Array:
            """The squared chance that one of a class's sites is a speck, or by its value a rival's."""
            by_value = unfused(Mixture.costs, self._replace(variances=variances, trends=0 * self.trends), sample)
            chances = unfused(boltzmann, by_value[rivals])[: len(posterior)] * (1 - sample.specks)[None]
            return (1 - ratio(sample.mean(chances * posterior), sample.mean(posterior))) ** 2

        # The filter leaves heavy tails, which pass for a small class unless that must stand out from the raw `noise`.
        penalty = _OVERLAP_COST * doubts(self.variances + noise, np.s_[:-2]).sum()
        penalty += _OVERLAP_COST_PER_SHARE * dot(self.shares, doubts(self.variances, np.s_[:-2]))
        penalty += _MIXED_COST * doubts(self.variances, np.s_[:-1]).sum()
        penalty += _FIELD_COST * (self.bias.coefficients**2).sum()
        # Without a class, the others and the outliers would take its sites, and its share.
        freed = jnp.log(1 + MOST_OUTLIERS - self.shares) * sample.mean(total(posterior))
        return likelihood - penalty, freed - ratio(dot(jnp.log(1 + MOST_OUTLIERS - posterior), say), say.sum())


@jax.jit
def _gaussian_costs(residuals: Float[Array, "... C N"], variances: Float[Array, " C"]) -> Float[Array, "... N"]:
    squares = (residuals[..., channel, :] ** 2 / variance for channel, variance in enumerate(variances))
    return (sum(squares) + jnp.log(2 * np.pi * variances).sum()) / 2
