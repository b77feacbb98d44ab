"""BrainWeb scans with known labels, at several levels of noise and bias."""

from pathlib import Path

import numpy as np

from mrfjax import io

CASES = ["noisy", *(f"{noise}-{bias}" for noise in (3, 5, 7, 9) for bias in (0, 20, 40))]
"""BrainWeb's own noisy scan, and simulations named by their percentages of noise and bias."""

_WHITE_MATTER = 3
_NUM_COILS = 6


def bias_field(mask: np.ndarray, percent: float, rng: np.random.Generator) -> np.ndarray:
    """A gain that spans `percent` inside the mask, as BrainWeb counts it.

    It is a sum of bumps at random places, so it lies in no method's own basis.
    """
    axes = np.ogrid[tuple(slice(0, 1, size * 1j) for size in mask.shape)]
    field = np.zeros(mask.shape)
    for centre in rng.uniform(0, 1, (_NUM_COILS, mask.ndim)):
        squares = sum((axis - middle) ** 2 for axis, middle in zip(axes, centre, strict=True))
        field += rng.normal() / (1 + squares / 0.4**2)
    return 1 + percent / 100 * ((field - field[mask].min()) / np.ptp(field[mask]) - 0.5)


def simulate(clean: np.ndarray, truth: np.ndarray, noise: float, bias: float, seed: int = 0) -> np.ndarray:
    """The brain under a bias field and Rician noise, whose sigma is a percentage of white matter."""
    rng = np.random.default_rng([seed, round(noise), round(bias)])
    sigma = noise / 100 * np.median(clean[truth == _WHITE_MATTER])
    real, imaginary = rng.normal(0, sigma, (2, *clean.shape))
    magnitude = np.hypot(clean * bias_field(truth > 0, bias, rng) + real, imaginary)
    return np.where(truth > 0, np.maximum(np.rint(magnitude), 1), 0).astype(np.int16)


def case_file(name: str, data: Path, folder: Path) -> Path:
    """The scan of a case in `CASES`. A simulated one is written into `folder`."""
    if name == "noisy":
        return data / "t1_noisy_brain.nii.gz"
    clean, truth = io.read_image(data / "t1_pn0_rf0.nii.gz"), io.read_labels(data / "labels4.nii.gz")
    noise, bias = map(int, name.split("-"))
    io.write_image(path := folder / f"{name}.nii.gz", simulate(clean.values, truth.values, noise, bias), like=clean)
    return path
