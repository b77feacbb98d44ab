import jax
import numpy as np
import pytest

from mrfjax.experiments.data.mixture import fit_mixture

CENTRES = np.linspace(-20, 235, 256)


def histogram(means, sigma, proportions):
    return np.exp(-(((CENTRES[:, None] - np.array(means)) / sigma) ** 2) / 2) @ np.array(proportions)


@pytest.mark.parametrize(
    ("means", "sigma", "proportions"),
    [
        ([40, 100, 150], 15, [0.2, 0.5, 0.3]),
        ([80, 120], 20, [0.5, 0.5]),
        ([60, 140], 20, [0.995, 0.005]),
        ([30, 150, 190], 10, [0.96, 0.02, 0.02]),
        ([20, 65, 110, 155, 200], 15, [0.68, 0.03, 0.12, 0.03, 0.14]),
        ([100], 20, [1]),
    ],
)
def test_a_mixture_is_recovered_from_its_histogram(means, sigma, proportions):
    fit = fit_mixture(CENTRES, histogram(means, sigma, proportions), len(means))
    np.testing.assert_allclose(fit.means, means, atol=1.5)
    np.testing.assert_allclose(fit.sigma, sigma, rtol=0.03)
    np.testing.assert_allclose(fit.proportions, proportions, rtol=0.1)


def test_given_means_stay_and_an_empty_class_gives_no_nan():
    fit = fit_mixture(CENTRES, histogram([50, 150], 10, [1, 1]), 3, means=np.array([50, 150, 5000]))
    np.testing.assert_allclose(fit.means, [50, 150, 5000], rtol=1e-5)
    np.testing.assert_allclose(fit.proportions, [0.5, 0.5, 0], atol=1e-5)
    assert fit.sigma == pytest.approx(10, rel=1e-3)


def test_spikes_of_one_site_and_no_variance_are_found_under_vmap():
    counts = np.zeros((2, 256))
    counts[0, [0, 9, 255]] = [1e8, 1, 1]
    counts[1, [0, 255]] = 1
    fit = jax.vmap(lambda row: fit_mixture(CENTRES, row, 3))(counts)
    np.testing.assert_allclose(fit.means[0], CENTRES[[0, 9, 255]], atol=1e-3)
    assert np.isfinite(fit.means).all() and (fit.sigma > 0).all()
