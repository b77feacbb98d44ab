"""A mesh over two processes, which meet on loopback."""

import socket
import subprocess
import sys

import jax
import numpy as np

import mrfjax as mj
from mrfjax.io.models import save_model
from tests import plain

WORKER = """
import sys, jax, numpy as np
from jax.experimental.multihost_utils import process_allgather
import mrfjax as mj
from mrfjax.io.models import load_model

address, rank = sys.argv[1:]
jax.distributed.initialize(address, 2, int(rank), cluster_detection_method="deactivate",
                           coordinator_bind_address=address)
mesh, unary = jax.sharding.Mesh(jax.devices(), ("devices",)), np.load("unary.npy")
solved = mj.solve(mj.MRF(unary, mj.Potts(1)), mesh=mesh)
predicted = mj.icpc.predict(load_model("model"), unary[..., 0], key=jax.random.key(0), mesh=mesh)
assert not solved.labels.is_fully_addressable and not predicted.labels.is_fully_addressable
np.save(f"{rank}.npy", [process_allgather(result.labels, tiled=True) for result in (solved, predicted)])
"""


def test_two_processes_share_a_grid(tmp_path):
    (_, unary), (truth, seen) = (plain.noisy_blobs((20, 20), 3, 1, seed) for seed in (2, 3))
    key = jax.random.key(0)
    model = mj.icpc.fit([seen[..., 0]], [truth], mj.icpc.paper(), key=key)
    save_model(model, tmp_path / "model")
    np.save(tmp_path / "unary.npy", unary)
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    workers = [subprocess.Popen([sys.executable, "-c", WORKER, address, rank], cwd=tmp_path) for rank in "01"]
    try:
        assert [worker.wait(200) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
    expected = mj.solve(mj.MRF(unary, mj.Potts(1))).labels, mj.icpc.predict(model, unary[..., 0], key=key).labels
    for rank in "01":
        np.testing.assert_array_equal(np.load(tmp_path / f"{rank}.npy"), expected)
