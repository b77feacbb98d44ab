from pathlib import Path

import numpy as np

import mrfjax as mj
from mrfjax import io
from tests.segmentation.test_refine import COARSE, IMAGE, TRUTH, both, errors


def test_a_picture_for_each_class(mrfjax, save):
    save("image.png", 100 + 100 * IMAGE)
    save("maps/class2.png", np.rint(255 * (1 - COARSE)))
    save("maps/class10.png", np.rint(255 * COARSE))
    for maps in ("maps", "maps/class2.png maps/class10.png", "maps/class10.png"):
        assert "changed" in mrfjax(f"refine {maps} --image image.png -o out.png").stdout
        assert errors(io.read_labels("out.png").values) < errors(COARSE > 0.5) / 3
    mrfjax("refine maps --image image.png -o image.png", fails="overwrite")


def test_logits_need_their_option(mrfjax):
    np.save("image.npy", IMAGE)
    np.save("p.npy", both(10.0 * TRUTH - 5))
    mrfjax("refine p.npy --image image.npy -o out.npy", fails="--logits")
    assert not Path("out.npy").exists()
    mrfjax("refine p.npy --image image.npy -o out.npy --logits")
    np.testing.assert_array_equal(np.load("out.npy"), TRUTH)


def test_nnu_nets_folders(mrfjax):
    scan = io.Image(IMAGE, np.diag([2.0, 2, 1, 1]), "xyz", located=True)
    for folder in ("images", "predicted"):
        Path(folder).mkdir()
    for name in ("images/a_0000.nii.gz", "predicted/a.nii.gz"):
        io.write_image(name, IMAGE, like=scan)
    for name in "ab":
        np.savez(f"predicted/{name}.npz", probabilities=both(COARSE).T[:, None])
    mrfjax("refine predicted --image images -o predicted", fails="overwrite")
    mrfjax("refine predicted --image images -o out", fails="no image for b.npz")
    found = io.read_labels("out/a.nii.gz")
    np.testing.assert_array_equal(found.values, mj.refine(COARSE, np.float32(IMAGE)).labels)
    assert found.spacing == (2, 2)
