"""`mrfjax demo`."""

import gzip
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mrfjax.cli.options import Seed
from mrfjax.cli.terminal import describe_ending, with_progress

if TYPE_CHECKING:
    from mrfjax.plots import Panel
    from mrfjax.segmentation.result import Segmentation
    from mrfjax.solvers.solve import Solution

_MRI_SHAPE = (256, 256)
_MRI_CROP = (slice(70, 110), slice(110, 150))
_MRI_CLASSES = 3
_PHANTOM_SHAPE = (125, 125)
_PHANTOM_SNR = 1.5
_NUM_TRAINING_IMAGES = 10


def demo(
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The folder for the picture.")] = Path(
        "mrfjax-demo"
    ),
    seed: Seed = 0,
) -> None:
    """Run both papers' methods on built-in images, and draw the results."""
    from mrfjax.cli import paths

    paths.check_folder(output)
    from mrfjax.plots import save_panels

    rows = [_cross_entropy(seed), _icpc(seed)]
    paths.make_folder(output)
    save_panels(output / "demo.png", rows)
    typer.echo(f"The picture is in {output / 'demo.png'}")


def _cross_entropy(seed: int) -> list["Panel"]:
    import jax
    import numpy as np
    from matplotlib import get_data_path

    import mrfjax as mj
    from mrfjax.plots import Panel

    with gzip.open(Path(get_data_path(), "sample_data", "s1045.ima.gz")) as file:
        image = np.frombuffer(file.read(), ">u2").reshape(_MRI_SHAPE)
    key = jax.random.key(seed)

    typer.echo(f"Cross entropy (Wu and Chung) on a real MRI slice, with {_MRI_CLASSES} classes")
    whole = with_progress(
        "tiled CE",
        lambda progress: mj.segment(image, _MRI_CLASSES, solver=mj.TiledCrossEntropy(), key=key, progress=progress),
    )
    _report("tiled CE", image.shape, whole)
    crop = whole.corrected[_MRI_CROP]
    mrf = mj.MRF(mj.gaussian_unary(crop, whole.means, whole.sigma), mj.Potts(whole.weight))
    part = with_progress(
        "the paper's CE", lambda progress: mj.solve(mrf, mj.CrossEntropy(), key=key, progress=progress)
    )
    _report("the paper's CE", crop.shape, part)
    return [
        Panel("MRI slice", image),
        Panel("tiled CE", whole.labels, is_labels=True),
        Panel("a detail", crop),
        Panel("the paper's CE", np.asarray(part.labels) + 1, is_labels=True),
    ]


def _report(method: str, shape: tuple[int, ...], result: "Segmentation | Solution") -> None:
    from mrfjax.core.loop import Status

    ending = describe_ending(Status(int(result.status)), int(result.num_steps))
    typer.echo(f"  {method} on {shape[0]}x{shape[1]}: energy {result.energy:,.1f}, {ending}")


def _icpc(seed: int) -> list["Panel"]:
    import jax
    import numpy as np

    from mrfjax import icpc, metrics, phantoms
    from mrfjax.core.loop import Status
    from mrfjax.plots import Panel

    def generate(key: jax.Array) -> tuple[jax.Array, jax.Array]:
        shape_key, noise_key = jax.random.split(key)
        labels = phantoms.shapes(_PHANTOM_SHAPE, key=shape_key)
        return phantoms.noisy(labels, _PHANTOM_SNR, key=noise_key), labels

    data_key, key = jax.random.split(jax.random.key(seed))
    generated = jax.jit(jax.vmap(generate))(jax.random.split(data_key, _NUM_TRAINING_IMAGES + 1))
    (image, *images), (truth, *truths) = map(np.asarray, generated)

    typer.echo(f"ICPC (Loog and van Ginneken), trained on {len(images)} generated images with 5 classes")
    recipe = icpc.paper(position=False)
    model = with_progress("training", lambda progress: icpc.fit(images, truths, recipe, key=key, progress=progress))
    result = with_progress("ICPC", lambda progress: icpc.predict(model, image, key=key, progress=progress))
    before, after = (float(metrics.error_rate(labels, truth)) for labels in (result.initial_labels, result.labels))
    typer.echo(f"  pixel classification of a new image: error {before:.1%}")
    typer.echo(f"  ICPC: error {after:.1%}, {describe_ending(Status(int(result.status)), int(result.num_steps))}")
    return [
        Panel("generated image", image),
        Panel("true labels", truth, is_labels=True),
        Panel(f"pixel classification: {before:.1%} error", result.initial_labels, is_labels=True),
        Panel(f"ICPC: {after:.1%} error", result.labels, is_labels=True),
    ]
