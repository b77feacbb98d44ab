"""The paper's ICPC, pixel by pixel, in NumPy and float64, and small images to run it on."""

import itertools

import numpy as np


def scenes(count, shape=(12, 13), seed=0, noise=0.5):
    """Noisy images of a box of class 1 and a slanted edge of class 2, and their labels."""
    random = np.random.default_rng(seed)
    places = np.moveaxis(np.indices(shape), 0, -1) / np.array(shape)
    labels = np.zeros((count, *shape), np.int32)
    for truth in labels:
        truth[places.mean(axis=-1) > random.uniform(0.55, 0.7)] = 2
        truth[(np.abs(places - random.uniform(0.25, 0.4, len(shape))) < 0.22).all(axis=-1)] = 1
    return (labels + random.normal(0, noise, labels.shape)).astype(np.float32), labels


class NearestNeighbour:
    """The nearest sample in the metric of the average within-class covariance."""

    def __init__(self, samples, classes):
        self.samples, self.classes = np.array(samples), np.array(classes)
        residuals = [self.samples[self.classes == k] - self.samples[self.classes == k].mean(0) for k in set(classes)]
        self.metric = np.linalg.pinv(np.atleast_2d(np.cov(np.concatenate(residuals).T)), hermitian=True)

    def __call__(self, vector):
        differences = self.samples - vector
        return self.classes[((differences @ self.metric) * differences).sum(axis=1).argmin()]


class Icpc:
    def __init__(self, images, labels, radius, context_radius, position):
        self.radius, self.context_radius, self.position = radius, context_radius, position
        count = labels.max() + 1
        self.vertices = np.linalg.svd(np.eye(count) - 1 / count)[0][:, :-1]
        pixels = [(*pair, at) for pair in zip(images, labels, strict=True) for at in np.ndindex(pair[0].shape)]
        classes = [truth[at] for _, truth, at in pixels]
        self.plain = NearestNeighbour([self.features(image, at) for image, _, at in pixels], classes)
        self.contextual = NearestNeighbour([self.vector(*pixel) for pixel in pixels], classes)

    @staticmethod
    def around(at, radius, shape):
        """The pixels within the radius, with None for those past the border."""
        for offset in itertools.product(range(-int(radius), int(radius) + 1), repeat=len(at)):
            if np.linalg.norm(offset) <= radius:
                other = tuple(np.add(at, offset))
                yield other if all(0 <= i < size for i, size in zip(other, shape, strict=True)) else None

    def features(self, image, at):
        grey = [image[other or at] for other in self.around(at, self.radius, image.shape)]
        return np.array([*grey, *(at if self.position else ())], np.float64)

    def vector(self, image, labels, at):
        others = [other for other in self.around(at, self.context_radius, image.shape) if other != at]
        context = [self.vertices[labels[other]] if other else 0 * self.vertices[0] for other in others]
        return np.concatenate([*context, self.features(image, at)])

    def predict(self, image, orders):
        """The labels after step 2, and after a cycle in each of the orders."""
        labels = np.reshape([self.plain(self.features(image, at)) for at in np.ndindex(image.shape)], image.shape)
        history = [labels.copy()]
        for order in orders:
            for at in zip(*np.unravel_index(order, image.shape), strict=True):
                labels[at] = self.contextual(self.vector(image, labels, at))
            history.append(labels.copy())
        return history
