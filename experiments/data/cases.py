"""What a data set gives to a study."""

import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from mrfjax.energies.likelihood import gaussian_unary
from mrfjax.energies.mrf import MRF
from mrfjax.io.image import describe_shape


class Case(NamedTuple):
    """One image.

    Attributes:
        truth: Its true labels, if they are known.
        means, sigma: The classes' Gaussians. If they are given, the labels of `truth` are 0..K-1.
        counterpart: The row of a paper's table that it stands for.
        mrf: Its whole energy, if the data set gives one. `image` then holds the unary costs.
        files: The image's file and that of its labels, if it is the whole of them. They hold its colours and spacing.
        partly_labelled: Whether 0 in `truth` marks sites that have no label, and not a background.
    """

    name: str
    image: np.ndarray
    truth: np.ndarray | None = None
    means: np.ndarray | None = None
    sigma: float | None = None
    counterpart: str = ""
    mrf: MRF | None = None
    files: tuple[Path, Path | None] | None = None
    partly_labelled: bool = False

    def with_gaussians(self) -> "Case":
        """This case with `means` and `sigma`: by default the true classes' means and pooled deviation."""
        if self.means is not None and self.sigma is not None:
            return self
        if self.mrf is not None:
            raise ValueError(f"{self.name} is an energy with no image: use experiment=graphs")
        if self.truth is None:
            raise ValueError(f"{self.name} needs true labels, or means and sigma")
        truth = np.searchsorted(np.unique(self.truth), self.truth)
        means = np.bincount(truth.ravel(), self.image.ravel()) / np.bincount(truth.ravel())
        return self._replace(truth=truth, means=means, sigma=float(np.std(self.image - means[truth])))

    def unary(self) -> Float[Array, "*grid K"]:
        """Wu and Chung's likelihood, Eq. 5."""
        case = self.with_gaussians()
        return gaussian_unary(case.image, np.asarray(case.means), np.asarray(case.sigma))

    def window(self, shape: Sequence[int], centre: Sequence[float] | None = None) -> "Case":
        """The part of this shape that lies as near to `centre` as the image allows; by default the middle."""
        sizes = np.array(self.image.shape)
        if len(shape) != len(sizes) or np.any(sizes < shape):
            raise ValueError(f"{self.name} is {describe_shape(self.image.shape)}, with no {describe_shape(shape)} part")
        middle = (sizes - 1) / 2 if centre is None else np.asarray(centre)
        starts = np.clip(np.ceil(middle - np.divide(shape, 2)).astype(int), 0, sizes - shape)
        box = tuple(slice(start, start + size) for start, size in zip(starts, shape, strict=True))
        return self._replace(image=self.image[box], truth=None if self.truth is None else self.truth[box])


class DataSet(NamedTuple):
    """The cases to measure on, a sentence about them for the report, and any cases to learn from."""

    cases: Sequence[Case]
    description: str = ""
    training: Sequence[Case] = ()


def key_for(key: PRNGKeyArray, name: str) -> PRNGKeyArray:
    """A key that depends on a name, so that a case stays the same whichever others run with it."""
    return jax.random.fold_in(key, np.uint32(zlib.crc32(name.encode(errors="backslashreplace"))))
