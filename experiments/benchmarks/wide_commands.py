"""The command line and Hydra at several sizes: with an empty compilation cache, and then again."""

import argparse
import re
import shutil
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from .measure import command, print_table
from .problems import Photograph

_SIDES = (32, 256, 810)


def _write(folder: Path, picture: str, shapes: list[tuple[int, ...]]) -> None:
    for seed, shape in enumerate(shapes):
        truth, image = Photograph(picture, shape, seed).noisy(3, 0.4)
        for kind, values in (("images", np.clip(80 + 40 * image, 0, 255)), ("labels", truth)):
            (folder / kind).mkdir(parents=True, exist_ok=True)
            Image.fromarray(values.astype(np.uint8)).save(folder / kind / f"{seed}.png")


def _lines() -> list[str]:
    sets, paper = [*map(str, _SIDES), "mixed"], "--recipe paper --no-position"
    solve = "mrfjax-experiment experiment=solve solver=trw data=vessels"
    return [
        "python -c __import__('jax').devices()",
        "mrfjax --help",
        "mrfjax demo",
        *(f"mrfjax segment {name}/images -o segmented" for name in sets),
        *(f"mrfjax train --images {name}/images --labels {name}/labels {paper} -o {name}.model" for name in sets),
        "mrfjax train --images mixed/images --labels mixed/labels -o default.model",
        *(f"mrfjax predict 256.model {name}/images -o predicted" for name in sets),
        *(f"mrfjax predict default.model {name}/images -o {name}/predicted" for name in sets),
        *(f"mrfjax evaluate {name}/predicted {name}/labels" for name in sets),
        *(f"{solve} data.shape=[{side},{side}]" for side in _SIDES),
        f"{solve} energy.weight=0.5,1,2,4 hydra.sweep.dir=outputs --multirun",
        *(
            f"mrfjax-experiment experiment=icpc data.shape=[{side},{side}] data.num_train=1 data.num_test=1"
            for side in _SIDES
        ),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run only the commands that match this")
    parser.add_argument("--picture", default="coffee", help="a colour photograph in skimage.data")
    args = parser.parse_args()
    rows = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for side in _SIDES:
            _write(folder / str(side), args.picture, [(side, side)])
        _write(folder / "mixed", args.picture, list(map(tuple, np.random.default_rng(0).integers(100, 400, (12, 2)))))
        for line in filter(re.compile(args.pattern).search, _lines()):
            shutil.rmtree(folder / "cache", ignore_errors=True)
            first, peak = command(line.split(), folder)
            compiled = set(folder.glob("cache/*"))
            shutil.rmtree(folder / "outputs", ignore_errors=True)
            again, _ = command(line.split(), folder)
            anew = len(set(folder.glob("cache/*")) - compiled)
            rows.append(
                {"command": f"`{line}`", "first s": first, "again s": again, "compiled again": anew, "peak GB": peak}
            )
    print_table(rows)


if __name__ == "__main__":
    main()
