"""Every feature of the API as a job of any size, each beside its peer or its floor."""

import functools
import math
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

import mrfjax as mj
from mrfjax import icpc, metrics
from mrfjax.io.models import load_model, save_model
from mrfjax.solvers import SOLVERS

from . import solver_peers as peers
from .measure import Timing, timed
from .problems import Photograph, Problem

_SIGMA = 0.6
_TRAINING_IMAGES = 4


class Job(NamedTuple):
    """`rival` takes the job's result, and gives the seconds of a peer or a floor, and a remark on quality."""

    run: Callable[[], Any]
    against: str
    rival: Callable[[Any], tuple[float, str]]


def _floor(run: Callable[[], Any], array: np.ndarray, passes: Callable[[Any], int]) -> Job:
    """No method that visits every site in each pass can beat copying its costs once for each."""

    def copying(result: Any) -> tuple[float, str]:
        target = np.empty_like(array)
        return passes(result) * timed(lambda: np.copyto(target, array), 5).best, f"{passes(result)} passes"

    return Job(run, "copying", copying)


def _problem(photograph: Photograph, num_labels: int, weight: float = 1.0, **options: Any) -> Problem:
    image = photograph.noisy(num_labels, _SIGMA)[1]
    unary = (image[..., None] - np.arange(num_labels, dtype=np.float32)) ** 2 / np.float32(2 * _SIGMA**2)
    return Problem("", unary, weight, **options)


def _against_cuts(problem: Problem, solver: Any = None) -> Job:
    name, peer = ("PyMaxflow", peers.pymaxflow) if problem.unary.shape[-1] == 2 else ("gco", peers.gco)

    def cut(labels: np.ndarray) -> tuple[float, str]:
        timing: Timing = peer(problem)
        return timing.best, f"energy {100 * (problem.energy(labels) / problem.energy(timing.result) - 1):+.2f}%"

    return Job(lambda: mj.solve(problem.mrf(), solver, key=jax.random.key(0)).labels, name, cut)


def _pairs(photograph: Photograph, num_labels: int = 4, solver: Any = None, **options: Any) -> Job:
    return _against_cuts(_problem(photograph, num_labels, **options), solver)


def _masked(photograph: Photograph) -> Job:
    radii = np.linalg.norm((np.moveaxis(np.indices(photograph.shape), 0, -1) + 0.5) / photograph.shape - 0.5, axis=-1)
    return _pairs(photograph, mask=radii < 0.3)


def _truncated(photograph: Photograph, power: int) -> Job:
    distances = np.abs(np.subtract.outer(np.arange(32), np.arange(32)))
    problem = _problem(photograph, 32, 4, table=np.minimum(distances**power, 9))
    return _against_cuts(problem._replace(unary=np.round(8 * problem.unary.clip(0, 20))))


def _sweeps(photograph: Photograph, solver: Any, prior: Any = None, per_step: int = 1) -> Job:
    unary = _problem(photograph, 4).unary

    def run() -> jax.Array:
        return mj.solve(mj.MRF(unary, prior or mj.Potts(1)), solver, key=jax.random.key(0)).num_steps

    return _floor(run, unary, lambda steps: per_step * int(steps))


def _cross_entropy(photograph: Photograph) -> Job:
    """A step with 1,024 samples. A whole run takes time that grows with the square of the sites."""
    unary = _problem(photograph, 4).unary
    solver = mj.CrossEntropy(samples_per_site=1024 / math.prod(photograph.shape), max_steps=1)
    return _floor(
        lambda: mj.solve(mj.MRF(unary, mj.Potts(1)), solver, key=jax.random.key(0)).labels,
        unary[..., 0].copy(),
        lambda _: 1024,
    )


def _batch(photograph: Photograph) -> Job:
    unaries = np.stack([_problem(photograph._replace(seed=seed), 4).unary for seed in range(8)])
    single = jax.jit(lambda unary: mj.solve(mj.MRF(unary, mj.Potts(1))).labels)
    batch = jax.jit(jax.vmap(single))
    return Job(lambda: batch(unaries), "a loop", lambda _: (timed(lambda: list(map(single, unaries)), 2).best, ""))


def _sample(photograph: Photograph) -> Job:
    unary = _problem(photograph, 4).unary
    return _floor(lambda: mj.sample(mj.MRF(unary, mj.Potts(1)), jax.random.key(0)), unary, lambda _: 100)


def _weighted(weight: jax.Array, unary: jax.Array) -> mj.MRF:
    return mj.MRF(unary, mj.Potts(weight))


def _learn(photograph: Photograph, loss: Callable, passes: int) -> Job:
    truth, unary = photograph.noisy(4, _SIGMA)[0], _problem(photograph, 4).unary
    return _floor(
        lambda: mj.learn(_weighted, 0.5, unary[None], truth[None], loss=loss, steps=10).parameters,
        unary,
        lambda _: 10 * passes,
    )


def _segment(photograph: Photograph) -> Job:
    image = photograph.noisy(3, _SIGMA)[1]

    def mixture(_: Any) -> tuple[float, str]:
        from sklearn.mixture import GaussianMixture

        fit = GaussianMixture(3, random_state=0).fit_predict
        return timed(lambda: fit(image.reshape(-1, 1)), 1).best, "the peer has no prior or bias"

    return Job(lambda: mj.segment(image, 3).labels, "scikit-learn", mixture)


def _estimator(classifier: icpc.Classifier) -> Any:
    """scikit-learn's counterpart, with the same sizes."""
    from sklearn import discriminant_analysis, kernel_approximation, neighbors, neural_network, pipeline, svm

    if isinstance(classifier, icpc.SVM):
        kernel = kernel_approximation.Nystroem(n_components=classifier.landmarks, random_state=0)
        return pipeline.make_pipeline(kernel, svm.LinearSVC(C=classifier.cost))
    if isinstance(classifier, icpc.MLP):
        return neural_network.MLPClassifier(classifier.hidden, batch_size=classifier.batch_size, max_iter=10)
    if isinstance(classifier, icpc.NearestNeighbours):
        return neighbors.KNeighborsClassifier(classifier.k, n_jobs=-1)
    if isinstance(classifier, icpc.Quadratic):
        return discriminant_analysis.QuadraticDiscriminantAnalysis(reg_param=classifier.shrinkage)
    return discriminant_analysis.LinearDiscriminantAnalysis(solver="lsqr")


def _training(photograph: Photograph, recipe: icpc.Recipe) -> Callable[[], icpc.Model]:
    truths, images = zip(
        *(photograph._replace(seed=1 + n).noisy(3, _SIGMA) for n in range(_TRAINING_IMAGES)), strict=True
    )
    return functools.partial(icpc.fit, images, truths, recipe, key=jax.random.key(0))


def _with_peer(recipe: icpc.Recipe) -> icpc.Recipe:
    warnings.simplefilter("ignore")
    cap = getattr(recipe.classifier, "max_samples", recipe.max_samples)
    return recipe.replace(classifier=icpc.ScikitLearn(_estimator(recipe.classifier)), max_samples=cap)


def _fit(photograph: Photograph, recipe: icpc.Recipe) -> Job:
    def peer(_: Any) -> tuple[float, str]:
        return timed(_training(photograph, _with_peer(recipe)), 1).best, ""

    return Job(_training(photograph, recipe), "scikit-learn", peer)


def _predict(photograph: Photograph, recipe: icpc.Recipe) -> Job:
    """The model learns from images of at most 128x128."""
    small, (truth, image) = (
        photograph._replace(shape=tuple(min(n, 128) for n in photograph.shape)),
        photograph.noisy(3, _SIGMA),
    )

    def predictor(recipe: icpc.Recipe) -> Callable[[], jax.Array]:
        model = _training(small, recipe)()
        return lambda: icpc.predict(model, image, key=jax.random.key(0)).labels

    def peer(labels: np.ndarray) -> tuple[float, str]:
        timing = timed(predictor(_with_peer(recipe)), 1)
        return timing.best, f"error {np.mean(labels != truth):.1%} against {np.mean(timing.result != truth):.1%}"

    return Job(predictor(recipe), "scikit-learn", peer)


def _load(photograph: Photograph) -> Job:
    folder = tempfile.TemporaryDirectory()
    save_model(_training(photograph, icpc.paper())(), path := Path(folder.name, "model"))
    return Job(
        lambda: load_model(path).label_values,
        "reading",
        lambda _: (timed(Path(folder.name, "model").read_bytes).best, f"{path.stat().st_size / 1e6:.0f} MB"),
    )


def _scores(photograph: Photograph) -> Job:
    truth, image = photograph.noisy(4, 0.2)
    found = np.rint(image).clip(0, 3).astype(np.int32)

    def run() -> Any:
        return metrics.dice(found, truth, 4), [metrics.surface_distances(found == k, truth == k) for k in range(4)]

    def in_scipy() -> Any:
        from scipy.ndimage import binary_erosion, distance_transform_edt

        scores = []
        for label in range(4):
            masks = found == label, truth == label
            first, second = (mask & ~binary_erosion(mask) for mask in masks)
            distances = np.r_[distance_transform_edt(~first)[second], distance_transform_edt(~second)[first]]
            scores.append((2 * np.all(masks, 0).sum() / np.sum(masks), np.percentile(distances, 95), distances.mean()))
        return scores

    return Job(run, "SciPy", lambda _: (timed(in_scipy, 1).best, ""))


def _recipe(classifier: icpc.Classifier) -> icpc.Recipe:
    """Three stages on a few features, which every classifier can take."""
    features, context = [icpc.GaussianDerivatives([1, 3], 1)], icpc.WideContext([0, 2], strides=[1, 1, 1])
    return icpc.Recipe(features, context, classifier, icpc.PCA(8), max_samples=200_000)


def jobs() -> dict[str, tuple[int, Callable[[Photograph], Job]]]:
    """Each job's number of axes, and how to make it."""
    partial, cliques = functools.partial, mj.MultiLevelLogistic(0.7)
    recipes = {"paper": icpc.paper(position=False)}
    recipes |= {kind.__name__: _recipe(kind()) for kind in (icpc.Fisher, icpc.Quadratic, icpc.SVM, icpc.MLP)}
    recipes["5 neighbours"] = _recipe(icpc.NearestNeighbours(5))
    planes: dict[str, Callable[[Photograph], Job]] = {
        "default": _pairs,
        "default, 2 labels": partial(_pairs, num_labels=2),
        "default, 32 labels": partial(_pairs, num_labels=32),
        "default, 8 neighbours": partial(_pairs, neighbours=8, weight=0.5),
        "default, a mask of 28%": _masked,
        "default, truncated linear": partial(_truncated, power=1),
        "default, truncated quadratic": partial(_truncated, power=2),
        "default, a batch of 8": _batch,
        "graph-cut, 2 labels": partial(_pairs, num_labels=2, solver=mj.GraphCut()),
        **{name: partial(_pairs, solver=SOLVERS[name]()) for name in ("graph-cut", "trw", "bp", "tiled-ce")},
        **{name: partial(_sweeps, solver=SOLVERS[name]()) for name in ("icm", "annealing", "mean-field", "relaxation")},
        "sum-product": partial(_sweeps, solver=mj.BeliefPropagation(temperature=1.0, max_steps=10), per_step=5),
        "ce, a step": _cross_entropy,
        "cliques, icm": partial(_sweeps, solver=mj.ICM(), prior=cliques),
        "cliques, default": partial(_sweeps, solver=None, prior=cliques, per_step=32),
        "sample": _sample,
        "learn, pseudo-likelihood": partial(_learn, loss=mj.pseudo_likelihood_loss, passes=2),
        "learn, mean field": partial(_learn, loss=mj.mean_field_loss, passes=12),
        "segment": _segment,
        **{f"fit, {name}": partial(_fit, recipe=recipe) for name, recipe in recipes.items()},
        **{f"predict, {name}": partial(_predict, recipe=recipe) for name, recipe in recipes.items()},
        "load_model": _load,
        "scores": _scores,
    }
    volumes: dict[str, Callable[[Photograph], Job]] = {
        "3-D default": _pairs,
        "3-D default, 26 neighbours": partial(_pairs, neighbours=26, weight=0.15),
        "3-D segment": _segment,
        "3-D scores": _scores,
    }
    return {name: (ndim, job) for ndim, group in ((2, planes), (3, volumes)) for name, job in group.items()}
