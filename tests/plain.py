"""Energies in plain NumPy, written from their definitions, and exhaustive search over them."""

import itertools

import numpy as np
from scipy.ndimage import gaussian_filter


def energies(labellings, unary, cliques=(), mask=None):
    """The float64 energy of each labelling. A clique is (offsets, cost), with cost(position, labels) -> numbers."""
    labellings, shape = np.asarray(labellings), unary.shape[:-1]
    mask = np.ones(shape, bool) if mask is None else mask
    total = np.zeros(len(labellings))
    for site in np.ndindex(shape):
        if mask[site]:
            total += unary[site][labellings[(slice(None), *site)]]
    for offsets, cost in cliques:
        corner = np.min(offsets, axis=0)
        for position in np.ndindex(shape):
            sites = [tuple(np.add(position, offset) - corner) for offset in offsets]
            if all(np.all(np.less(site, shape)) and mask[site] for site in sites):
                total += cost(position, [labellings[(slice(None), *site)] for site in sites])
    return total


def pairs(table, weights, offsets):
    """Cliques for a table on each offset. A weight is a number, or an array over the edges."""

    def clique(weight, offset):
        def cost(position, labels):
            return (weight[position] if np.ndim(weight) else weight) * table[labels[0], labels[1]]

        return [np.zeros_like(offset), offset], cost

    weights = weights if isinstance(weights, list) else [weights] * len(offsets)
    return [clique(weight, offset) for weight, offset in zip(weights, offsets, strict=True)]


def potts(weight, num_labels, ndim):
    return pairs(1 - np.eye(num_labels), weight, np.eye(ndim, dtype=int))


def every_labelling(shape, num_labels):
    return np.array(list(itertools.product(range(num_labels), repeat=int(np.prod(shape))))).reshape(-1, *shape)


def minimum(unary, cliques=(), mask=None):
    return energies(every_labelling(unary.shape[:-1], unary.shape[-1]), unary, cliques, mask).min()


def marginals(unary, cliques=(), temperature=1.0):
    labellings = every_labelling(unary.shape[:-1], unary.shape[-1])
    energy = energies(labellings, unary, cliques)
    odds = np.exp((energy.min() - energy) / temperature)
    return np.tensordot(odds / odds.sum(), np.eye(unary.shape[-1])[labellings], 1)


def noisy_blobs(shape, num_labels, sigma, seed):
    """Smooth regions of each label, and the Gaussian unary costs of a noisy picture of them."""
    random = np.random.default_rng(seed)
    truth = np.argmax([gaussian_filter(random.normal(size=shape), 4) for _ in range(num_labels)], axis=0)
    image = truth + sigma * random.normal(size=shape)
    return truth, ((image[..., None] - np.arange(num_labels)) ** 2 / (2 * sigma**2)).astype(np.float32)
