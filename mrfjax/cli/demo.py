"""`mrfjax demo`."""

import concurrent.futures
import gzip
import importlib
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mrfjax.cli.options import Seed
from mrfjax.cli.terminal import with_progress

if TYPE_CHECKING:
    import numpy as np

    from mrfjax.plots import Panel

_MRI_SHAPE = (256, 256)
# Each stroke's label, and its ends as (row, column): around the brain, and across it.
_STROKES = [
    (1, (30, 112), (82, 36)),
    (1, (82, 36), (185, 46)),
    (1, (185, 46), (172, 165)),
    (1, (172, 165), (110, 196)),
    (1, (110, 196), (35, 170)),
    (2, (100, 55), (58, 140)),
    (2, (58, 140), (130, 160)),
    (2, (130, 160), (128, 92)),
]
_PHANTOM_SHAPE = (96, 96)
_PHANTOM_SNR = 1.5
_PHANTOM_CLASSES = 5
_POTTS_WEIGHT = 1.5
_NUM_TRAINING_IMAGES = 10
# Two threads that import parts of one package at once can deadlock, so these are loaded before the second starts.
_SHARED_MODULES = ("numba", "scipy.ndimage", "mrfjax.solvers.solve", "mrfjax.energies.likelihood", "mrfjax.icpc")


def demo(
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The folder for the pictures.")] = Path(
        "mrfjax-demo"
    ),
    seed: Seed = 0,
) -> None:
    """Segment a real MRI slice and a noisy phantom, and draw the results."""
    from mrfjax.cli import paths

    paths.check_folder(output)
    import numpy as np
    from matplotlib import get_data_path

    from mrfjax import io
    from mrfjax.plots import save_panels

    with gzip.open(Path(get_data_path(), "sample_data", "s1045.ima.gz")) as file:
        scan = np.frombuffer(file.read(), ">u2").reshape(_MRI_SHAPE).astype(np.uint8)
    for name in _SHARED_MODULES:
        importlib.import_module(name)
    # Nearly all the time is compilation, which a second core can share.
    phantom = concurrent.futures.ThreadPoolExecutor(1).submit(_phantom, seed)
    brain, scans = _real_scan(scan)
    lines, phantoms = with_progress("phantom", lambda _: phantom.result())
    typer.echo("\n".join(lines))
    paths.make_folder(output)
    save_panels(output / "demo.png", [scans, phantoms])
    io.write_image(output / "slice.png", scan)
    io.write_image(output / "brain.png", brain.astype(np.uint8) * 255)
    typer.echo(f"The picture is in {output / 'demo.png'}. Next, try this on the slice, or on a scan of your own:")
    given, mask, result = (shlex.quote(str(output / f"{name}.png")) for name in ("slice", "brain", "tissues"))
    typer.echo(f"  mrfjax segment {given} --mask {mask} --classes 2 --save all -o {result}")


def _real_scan(scan: "np.ndarray") -> tuple["np.ndarray", list["Panel"]]:
    import numpy as np
    from scipy import ndimage

    import mrfjax as mj
    from mrfjax.plots import Panel

    strokes = np.zeros_like(scan)
    for label, start, end in _STROKES:
        strokes[*np.linspace(start, end, len(scan), dtype=int).T] = label

    typer.echo("A real MRI slice, with no training and no tuning")
    brain = with_progress("cut", lambda _: mj.cut(scan, strokes)).labels == 2
    typer.echo(f"  cut finds the brain from two strokes: {brain.sum():,} pixels")
    tissues = with_progress("segment", lambda progress: mj.segment(scan, 2, brain, progress=progress))
    grey, white = tissues.counts / brain.sum()
    typer.echo(f"  segment splits it into grey and white matter: {grey:.0%} and {white:.0%}")
    return brain, [
        Panel("MRI slice", scan),
        Panel("two strokes", scan, overlay=ndimage.maximum_filter(strokes, 3)),
        Panel("cut: the brain", scan, overlay=2 * brain),
        Panel("segment: its tissues", scan, overlay=tissues.labels),
    ]


def _phantom(seed: int) -> tuple[list[str], list["Panel"]]:
    import jax
    import numpy as np

    import mrfjax as mj
    from mrfjax.plots import Panel

    def generate(key: jax.Array) -> tuple[jax.Array, jax.Array]:
        shape_key, noise_key = jax.random.split(key)
        labels = mj.phantoms.shapes(_PHANTOM_SHAPE, key=shape_key)
        return mj.phantoms.noisy(labels, _PHANTOM_SNR, key=noise_key), labels

    data_key, key = jax.random.split(jax.random.key(seed))
    generated = jax.jit(jax.vmap(generate))(jax.random.split(data_key, _NUM_TRAINING_IMAGES + 1))
    (image, *images), (truth, *truths) = map(np.asarray, generated)
    mrf = mj.MRF(mj.gaussian_unary(image, np.arange(_PHANTOM_CLASSES), 1 / _PHANTOM_SNR), mj.Potts(_POTTS_WEIGHT))

    model = mj.icpc.fit(images, truths, mj.icpc.paper(position=False), key=key)
    results: list[tuple[str, str, Any]] = [
        ("solve", "the default solver of an MRF", mj.solve(mrf)),
        ("tiled CE", "after Wu and Chung, on that MRF", mj.solve(mrf, mj.TiledCrossEntropy(), key=key)),
        ("ICPC", f"Loog and van Ginneken's, trained on {len(images)} others", mj.icpc.predict(model, image, key=key)),
    ]
    alone = np.mean(np.asarray(mrf.unary).argmin(-1) != truth)
    lines = [f"A phantom with {_PHANTOM_CLASSES} classes: each pixel alone is {alone:.1%} wrong"]
    panels = [Panel("noisy phantom", image)]
    for name, description, result in results:
        error = np.mean(np.asarray(result.labels) != truth)
        lines.append(f"  {name}, {description}: {error:.1%} wrong")
        panels.append(Panel(f"{name}: {error:.1%} wrong", result.labels, is_labels=True))
    return lines, panels
